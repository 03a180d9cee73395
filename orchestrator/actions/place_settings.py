"""`<Database>` and `<Storage>`: the places that data jobs work on."""

from dataclasses import dataclass

from orchestrator.config.elements import Element, attribute, child
from orchestrator.config.nodes import XmlNode
from orchestrator.config.values import NAME, TEXT, WORDS
from orchestrator.model.problems import Problems


@dataclass(frozen=True, kw_only=True)
class DataPlace(Element):
    name: str = attribute(NAME, "")
    secret: str | None = attribute(WORDS, "The name of the `<Secret>` with its password or key.", None)

    @classmethod
    def prepare(cls, node: XmlNode, problems: Problems) -> XmlNode:
        """The secret may stand on the `<url>`, where its password would have."""
        for url in node.named("url"):
            if "secret" in url.attributes:
                node.attributes.setdefault("secret", url.attributes.pop("secret"))
        return node


@dataclass(frozen=True, kw_only=True)
class Database(DataPlace):
    """A database that data jobs work on. See [Data jobs](data-jobs.md)."""

    url: str = child(WORDS, "As SQLAlchemy reads it, without a password.")


@dataclass(frozen=True, kw_only=True)
class Storage(DataPlace):
    """An alias for `file-storage://NAME/bucket/file`. See [Files](files.md#storage-aliases)."""

    url: str = child(WORDS, "A folder, `s3://`, `s3://bucket/folder` or `sftp://user@host/folder`.")
    bucket_prefix: str = child(TEXT, "It goes directly before each bucket's name.", "")
    access_key: str | None = child(WORDS, "For S3: the id of the key whose secret is named.", None)
    endpoint: str | None = child(WORDS, "For S3: the URL of a service other than Amazon's.", None)
    region: str | None = child(WORDS, "For S3.", None)
    key: str | None = child(WORDS, "For SFTP: the file of a private key. The secret then unlocks it.", None)
    known_hosts: str | None = child(WORDS, "For SFTP: the file of trusted host keys. By default the user's.", None)
