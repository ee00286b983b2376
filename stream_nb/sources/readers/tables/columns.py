"""Matches a table's column names to the names in the settings, whatever their case and spacing."""

from collections.abc import Sequence

from stream_nb.errors import InputError, listed, quoted
from stream_nb.events.time import AmbiguousCell, Times
from stream_nb.settings import Settings
from stream_nb.settings.model import REST
from stream_nb.sources.files.file import File
from stream_nb.sources.reading import Reading

NUMERIC_TYPES = ("gaussian", "binned", "poisson")


def column_keys(
    names: Sequence[str],
    file: File,
    reading: Reading,
    *,
    nested: Sequence[str] = (),
    hint: str = "",
) -> list[str]:
    """Returns each column's key in the body.

    `nested` columns hold objects, where a path may lead.
    """
    events, features, section = reading.settings.events, reading.settings.features, reading.section
    known = {*(keys := reading.keys(names)), *reading.partitions}

    def absent(path: str) -> bool:
        return path not in known and path.split(".")[0] not in map(str.strip, nested)

    found = listed([name for name in names if name])

    def lacking(role: str, path: str) -> InputError:
        cure = f"name it with --set {section}.{role}=COLUMN{hint}"
        if not reading.alone:
            cure += ", or draft a config for all the files with `stream-nb init`"
        return file.error(f"no {role} column {quoted(path)} among {found}; {cure}")

    if events.tenant and absent(events.tenant):
        raise lacking("tenant", events.tenant)
    if reading.only_labels and absent(events.id):
        raise lacking("id", events.id)
    if absent(events.label) and reading.only_labels:
        if absent("retract"):
            raise lacking("label", events.label)
    elif absent(events.label) and reading.need_label:
        if reading.alone or absent(events.id):
            raise lacking("label", events.label)
        reading.unlabelled.append(lacking("label", events.label))
    paths = {"id": events.id, "time": events.time, "label": events.label if reading.alone else ""}
    for role, path in paths.items():
        if path not in ("", role) and absent(path):
            reading.warn(
                f"{file.name}: no column {quoted(path)} for {section}.{role} among {found}"
            )
    for name, feature in features.items():
        unused = feature.type == "joint" or (feature.type == "ignore" and not reading.alone)
        if name != REST and not unused and not nested and absent(name):
            reading.warn(f"{file.name}: no column for the feature {quoted(name)} among {found}")
    return keys


def with_features_apart(body: dict[str, object], reading: Reading) -> dict[str, object]:
    """Moves the features into a `features` object, which a column of that name would pass for."""
    roles = {role: body.pop(role) for role in reading.roles if role in body}
    return roles | {"features": body}


def declared_type(key: str, settings: Settings) -> str | None:
    features = settings.features
    if key in features:
        return features[key].type
    if key == "retract" or any(key in feature.fields for feature in features.values()):
        return None
    return features[REST].type if REST in features else None


def time_reader(sample: Sequence[tuple[int, str]], file: File, reading: Reading) -> Times:
    """Returns the reader of the time column, given its first filled cells and their lines."""
    source, column = reading.settings.source, quoted(reading.settings.events.time)
    cells = [cell for _, cell in sample]
    times = Times(source.time_format, cells, reading.settings.events.time_unit)
    read = []
    for line, cell in sample[:200]:
        try:
            read.append(times.read(cell))
        except AmbiguousCell as doubt:
            raise file.error(f"column {column}: {doubt}", line) from None
    if read and read.count(None) == len(read):
        raise file.error(
            f"column {column}: {quoted(cells[0])} is not a date and time; give its pattern as "
            f'source.time_format, or set {reading.section}.time = "" if the column is a feature',
            sample[0][0],
        )
    return times
