"""A bot that reports each new best checkpoint and each failed run, until it is stopped.

REGISTRY_DB names the registry, which `registry ingest --watch` keeps up to date. The bot notes in
bot.sequence how far it has come, so after a restart it catches up. Its first start skips the past.
"""

from pathlib import Path

from registry import Registry

PLACE = Path("bot.sequence")


def tell(text: str) -> None:
    """Post to your chat here."""
    print(text, flush=True)


with Registry() as registry:
    if not PLACE.exists():
        PLACE.write_text(str(registry.last_change()))
    for entry in registry.follow(int(PLACE.read_text())):
        if entry.change == "best":
            score = "" if entry.score is None else f", with {entry.score_name} {entry.score:.4g}"
            tell(f"New best of its run: {entry.ref}{score}")
        elif entry.status == "failed":
            tell(f"Failed: {entry.ref}: {entry.failure or 'no cause found'}")
        (draft := PLACE.with_suffix(".draft")).write_text(str(entry.sequence))
        draft.replace(PLACE)
