"""`python -m plm_cluster` is `plm`."""

from .cli import main

main()
