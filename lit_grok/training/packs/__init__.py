"""Many runs of one shape as one LightningModule: its slots on the device, and its members."""
