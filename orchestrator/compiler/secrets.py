"""Where each declared secret is kept. A revision holds these references, and never a value."""

import os

from orchestrator.compiler.settings import Root
from orchestrator.config.documents import load_document
from orchestrator.config.elements import by_name
from orchestrator.config.places import as_typed
from orchestrator.config.reader import read_element
from orchestrator.config.sources import Sources, beside
from orchestrator.model.problems import Problems, Refusal
from orchestrator.secrets.vault import Keeper, Reference


def wallet_path(root: Root, sources: Sources) -> str:
    return beside(sources.root, root.wallet) if root.wallet else os.path.join(sources.state_folder(), "wallet")


def secret_references(root: Root, sources: Sources, problems: Problems) -> dict[str, Reference]:
    references: dict[str, Reference] = {}
    variables = *root.variables, *(each for instance in root.instances for each in instance.variables)
    stored = {variable.env: variable for variable in variables if variable.env}
    for secret in by_name(root.secrets, "secret", problems).values():
        if secret.env and secret.file:
            problems.error(secret.at, f'secret "{secret.name}" has both env and file; keep one')
        if secret.env in stored:
            problems.error(
                stored[secret.env].at, f"{secret.env} is a secret, and a variable's value is stored; remove this"
            )
        if secret.env:
            references[secret.name] = Reference(secret.name, Keeper.ENVIRONMENT, secret.env)
        elif secret.file:
            references[secret.name] = Reference(secret.name, Keeper.FILE, beside(secret.at.file, secret.file))
        else:
            references[secret.name] = Reference(secret.name, Keeper.WALLET, wallet_path(root, sources))
    return references


def secrets_of_file(config: str | os.PathLike[str]) -> tuple[str, dict[str, Reference]]:
    """The wallet's path and the references, even of a file that has other problems."""
    sources, problems = Sources(as_typed(config)), Problems()
    document = load_document(sources, problems)
    root = read_element(Root, document.root, problems) if document else None
    if root is None:
        raise Refusal("\n".join(map(str, problems)))
    return wallet_path(root, sources), secret_references(root, sources, problems)
