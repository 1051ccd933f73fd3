"""`python -m forebay` is the `forebay` command."""

from forebay._binary import main

main()
