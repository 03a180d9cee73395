"""What `init` writes."""

from pathlib import Path

from orchestrator.bundled import SCHEMAS
from orchestrator.config.sources import Sources
from orchestrator.model.problems import Refusal

_HERE = Path(__file__).parent


def write_starter(config: Path) -> list[Path]:
    """Nothing that exists is overwritten."""
    if config.exists():
        raise Refusal(f"{config} already exists, and is left as it is")
    zone = Sources("").host_zone() or "UTC"
    files = {
        config: (_HERE / "starter.xml").read_bytes().replace(b'"UTC"', f'"{zone}"'.encode()),
        config.parent / "flows" / "hello.py": (_HERE / "starter_flow.py").read_bytes(),
        config.parent / "orchestration.xsd": (SCHEMAS / "orchestration.xsd").read_bytes(),
    }
    new = [path for path in files if not path.exists()]
    try:
        for path in new:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(files[path])
    except OSError as error:
        raise Refusal(f"cannot write {error.filename}: {error.strerror}") from None
    return new
