- id: tensorsan-lint
  name: tensorsan lint
  description: Find dangling tensor addresses, lost writes and launches without a stream
  entry: tensorsan lint
  language: python
  types_or: [python, jupyter, c++, cuda]
  require_serial: true
