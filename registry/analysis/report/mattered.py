"""Chooses the effects of settings that the report tells, and words them."""

from collections.abc import Sequence
from typing import get_args

from registry.base.wording import counted, list_some, short_keys, short_value, value_and_interval
from registry.results import Effect, Verdict

_MOST_EFFECTS = 5
#: Where nothing is beyond seed noise, this many of the largest changes are given as leads.
_MOST_LEADS = 2


def summarize_effects(effects: Sequence[Effect]) -> tuple[list[Effect], list[str]]:
    """Choose the effects to report. Returns them, and sentences on them and the rest."""
    beyond, within, uncertain = (
        [each for each in effects if each.verdict == verdict and each.change is not None]
        for verdict in get_args(Verdict)
    )
    leads = [each for each in uncertain if each.change and len(each.settings) <= 2]
    shown = beyond[:_MOST_EFFECTS] or leads[:_MOST_LEADS]
    names = short_keys({key for each in effects for key in each.settings})
    sentences = [f"{_change_text(each, names)}: {_outcome_text(each)}." for each in shown]
    rest = []
    if len(beyond) > len(shown):
        rest.append(f"{len(beyond) - len(shown):,} more beyond seed noise")
    if within:
        keys = list_some([*dict.fromkeys(names[key] for each in within for key in each.settings)])
        rest.append(f"{counted(len(within), 'change')} within seed noise (of {keys})")
    if unshown := [each for each in uncertain if each not in shown]:
        noun = "other change" if shown else "change"
        rest.append(f"{counted(len(unshown), noun)} with too few seeds to tell from luck")
    if rest:
        sentences.append(f"{list_some(rest)}.")
    return shown, sentences


def _change_text(effect: Effect, names: dict[str, str]) -> str:
    """Describe a change, as in "lr 0.001 -> 0.01"."""
    sides = zip(effect.settings, effect.before, effect.after, strict=True)
    text = list_some([f"{names[key]} {short_value(a)} -> {short_value(b)}" for key, a, b in sides])
    return f"{text} together" if len(effect.settings) > 1 else text


def _outcome_text(effect: Effect) -> str:
    """Describe how much a change moved the score, and on what evidence."""
    change, interval = value_and_interval(effect.change, effect.low, effect.high, "+")
    is_gain = ((effect.change or 0) < 0) == (effect.direction == "min")
    before, after = effect.runs_before, effect.runs_after
    evidence = counted(effect.pairs, "pair") if effect.pairs else "a random search"
    if len(before) == len(after) == 1:
        evidence += f" ({before[0]}, {after[0]})"
    elif not len(before) == len(after) == effect.pairs:
        evidence += f" (the mean of {counted(len(after), 'run')} against that of {len(before):,})"
    if not interval:
        return f"{change} at step {effect.step:,} in {evidence}, which may be luck"
    return (
        f"{'better' if is_gain else 'worse'}, {change} ({interval}) at step {effect.step:,} "
        f"in {evidence}"
    )
