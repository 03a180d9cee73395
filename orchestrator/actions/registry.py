"""The actions that come with the program. Each registers by an ActionType, as a plugin's does."""

from typing import Any

from orchestrator.actions.command.action import COMMAND
from orchestrator.actions.email.action import EMAIL
from orchestrator.actions.files.actions import EXTRACT, IMPORT
from orchestrator.actions.protocol import ActionType
from orchestrator.actions.remote.compiling import REST, WEBSERVICE
from orchestrator.actions.sql.action import SQL

BUILT_IN_ACTIONS: tuple[ActionType[Any], ...] = (WEBSERVICE, REST, SQL, EXTRACT, IMPORT, COMMAND, EMAIL)
