"""One module per question. Plain addresses, sizes and strides go in, and findings come out. No torch in here."""
