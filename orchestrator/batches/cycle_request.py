"""What the run of a cycle asks for, as its fields say it."""

from dataclasses import dataclass, field

from orchestrator.config.values import DATE
from orchestrator.model.fields import Fields, as_text, from_json, to_json
from orchestrator.model.problems import Refusal, quoted

OWN_FIELDS = ("Flow", "Parameters", "BusinessDate")


@dataclass(frozen=True)
class CycleRequest:
    flow: str | None = None
    """The flow to start. By default all of the cycle's flows start."""
    parameters: str | None = None
    """The parameters, as `key=value,key=value`."""
    business_date: str | None = None
    fields: Fields = field(default_factory=dict)
    """All other fields of the request, which go to the jobs."""

    @classmethod
    def from_json(cls, fields_json: str) -> "CycleRequest":
        fields = from_json(fields_json)
        own = {name: as_text(fields.pop(name, None)) for name in OWN_FIELDS}
        for name in (name for name, value in own.items() if not isinstance(value, str | None)):
            raise Refusal(f"the field {name} must be one text")
        flow, parameters, day = (value or None for value in own.values())
        try:
            return cls(flow and flow.strip(), parameters, day and DATE.parse(day).isoformat(), fields)
        except ValueError as error:
            raise Refusal(f"BusinessDate {quoted(str(day))} {error}") from None

    def as_json(self) -> str:
        values = self.flow, self.parameters, self.business_date
        own = {name: value for name, value in zip(OWN_FIELDS, values, strict=True) if value}
        return to_json(self.fields | own).decode()

    def pairs(self) -> dict[str, str]:
        """A comma belongs to a value unless a key follows it, as in `jobParams.LOAD=-s 1,2 -d a=b,callerId=ops`."""
        pairs: dict[str, list[str]] = {}
        key = None
        for part in (self.parameters or "").strip(" \t\r\n,").split(","):
            name, equals, value = part.partition("=")
            if equals and len(name.split()) == 1 and not name.lstrip().startswith("-"):
                if (key := name.strip()) in pairs:
                    raise Refusal(f"the parameters give {quoted(key)} twice")
                pairs[key] = [value]
            elif key:
                pairs[key].append(part)
            elif part:
                raise Refusal(f"the parameters start with {quoted(part)}; write them as key=value,key=value")
        return {name: ",".join(parts).strip() for name, parts in pairs.items()}
