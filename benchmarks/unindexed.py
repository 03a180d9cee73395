"""The orchestrator without its search index, so that `search` can tell what that costs."""

from array import array

from orchestrator.cli import main
from orchestrator.runs import search_index

if __name__ == "__main__":
    search_index.entries_for = lambda _documents: array("Q")
    main()
