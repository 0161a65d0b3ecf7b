"""One module per command.

Each has a docstring (its first line is the summary in `--help`), `EXAMPLE`, `add_arguments(parser)` and
`run(args) -> int`. All are imported for every command line, so each imports what is slow inside `run`.
`args.commands` has each command's parser.
"""
