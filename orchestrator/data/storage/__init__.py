"""Files in a folder of the host, in S3 or on an SFTP server."""

from orchestrator.data.storage.connecting import opened, remove_drafts, storage_errors
from orchestrator.data.storage.files import Files, data_files, is_manifest
from orchestrator.data.storage.removal import Removal

__all__ = ["Files", "Removal", "data_files", "is_manifest", "opened", "remove_drafts", "storage_errors"]
