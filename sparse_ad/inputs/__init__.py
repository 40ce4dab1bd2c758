"""What users pass, checked and aligned: views, snapshots, windows of signals, and parameters."""
