"""Lightning callbacks. Each runs during training and over stored snapshots."""
