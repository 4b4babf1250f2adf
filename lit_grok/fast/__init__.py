"""The tuned training steps. Each has its plain twin in `lit_grok.models`."""
