"""Pure decisions: plain addresses, sizes and strides go in, and evidence comes out. No English, and no torch."""
