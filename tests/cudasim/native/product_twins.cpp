// Twins of the kernels that tensorsan ships.
