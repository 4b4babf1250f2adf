"""The run folder: manifest, metrics, snapshots, atomic writes and the lock."""
