"""Everything that depends on torch's private names and layouts. Each is verified before it is trusted."""
