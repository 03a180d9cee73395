"""The schemas and the example. In a checkout these folders are links to the top-level ones; a wheel holds copies."""

from pathlib import Path

FOLDER = Path(__file__).parent
SCHEMAS = FOLDER / "schemas"
