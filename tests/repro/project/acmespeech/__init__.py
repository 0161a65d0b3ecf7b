"""Every name in this package stands for a secret."""
