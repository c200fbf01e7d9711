"""Reads a metric's name: what it measures, on which split, and which way is better."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

Direction: TypeAlias = Literal["max", "min"]
#: A metric's name, and which way it is better.
Score: TypeAlias = tuple[str, Direction]
PICK_BEST = {"max": max, "min": min}


class _Measure(NamedTuple):
    #: A pattern for the word that names it.
    word: str
    direction: Direction
    kind: Literal["reward", "task", "partial", "loss"] = "task"


#: Of several that a run logs, the first is its score. A `partial` one never is.
_MEASURES = (
    _Measure(r"rewards?|rew|returns?", "max", "reward"),
    _Measure(r"success|win|winrate", "max"),
    _Measure(r"m?ap\d*", "max"),
    _Measure(r"m?iou|jaccard|m?dice|dsc", "max"),
    _Measure(r"top1|prec1|acc1?|accuracy", "max"),
    _Measure(r"f1(score)?|fscore", "max"),
    _Measure(r"exactmatch|em", "max"),
    _Measure(r"(roc)?auc|auc?roc|auprc", "max"),
    _Measure(r"(sacre)?bleu\d?|chrf|meteor|cider|rouge\w*", "max"),
    _Measure(r"[wce]er", "min"),
    _Measure(r"psnr|ssim", "max"),
    _Measure(r"fid|lpips", "min"),
    _Measure(r"rmsl?e", "min"),
    _Measure(r"msl?e|mae|s?mape", "min"),
    _Measure(r"r2|mcc|matthews|kappa|qwk|spearmanr?|pearsonr?|ndcg\d*|mrr", "max"),
    _Measure(r"precision|recall|top[2-9]|acc[2-9]", "max", "partial"),
    _ERROR := _Measure(r"err(or)?1?", "min"),
    _LOSS := _Measure(r"(log)?loss(es)?", "min", "loss"),
    _Measure(r"nll|ce|crossentropy|perplexity|ppl|bp[bc]", "min", "loss"),
)
_SPLITS = {
    **dict.fromkeys(("val", "valid", "validation", "eval", "evaluation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("train", "training"), "train"),
}
#: Words that leave a measure what it is. Others make it a part, such as one class's accuracy.
_PLAIN_WORDS = {
    *("mean", "avg", "average", "total", "cumulative", "macro", "micro", "weighted", "score"),
    *("rate", "roc", "binary", "categorical", "sparse", "correlation", "metric"),
    *("metrics", "epoch", "episode", "episodic", "ep", "rollout", "charts", "env", "runners"),
    *("environment", "overall", "coef", "coeff", "index", "multiclass", "balanced", "step", "iter"),
}
#: Measures that are written in several words, and the one word for each.
_PHRASES = {
    r"(top|acc|prec)_(\d)(?!\d)": r"\1\2",
    r"ap_?(0_5|50|5)_(0_)?95": "ap",
    r"ap_(0_5|50)(?!\d)": "ap50",
    r"(?<![a-z])bleu_(\d)": r"bleu\1",
    r"(?<![a-z])io_u": "iou",
    r"bbox_(m?ap)": r"\1",
    r"coco_eval_bbox_0(?!\d)": "ap",
    r"average_precision": "ap",
    r"(?<![a-z])ep_?ret(?![a-z])": "ep_return",
    r"exact_match": "exactmatch",
    r"cross_entropy": "crossentropy",
    r"(mean_)?squared_error": "mse",
    r"(mean_)?absolute_error": "mae",
    r"root_mse": "rmse",
}
_ANY_PHRASE = re.compile("|".join(_PHRASES))
_CAMEL_CASE = re.compile(r"(?<=[a-z]{2}|[A-Z]\d)(?=[A-Z])")
_SPREAD = re.compile(r"std(ev|err)?|var(iance)?|sem|ci")
_EXTREMES = frozenset(("best", "max", "min"))
_LIST_INDEX = re.compile(r"\[\d+\]$")
_JOINED_SPLIT = re.compile(r"(val(id)?|eval|test|train)(?=loss|acc)")
_EVALUATION = re.compile(r"(?<![a-z])(val|valid|validation|eval|evaluation|test)(?![a-z])")
_CLOCK = re.compile(r"(train_|trainer_)?(epoch|global_step|iter(ation)?)")


class _Meaning(NamedTuple):
    words: tuple[str, ...]
    measure: _Measure | None
    split: str | None
    #: It has no word that narrows the measure.
    is_plain: bool
    #: It ends in a number: that of a class, or the one that Keras adds to keep names apart.
    is_numbered: bool


@lru_cache(maxsize=65536)
def metric_key(name: str) -> str:
    """Return a key that is equal for spellings of one metric, such as `val/loss` and `val_loss`."""
    return re.sub(r"[\W_]+", "_", name.lower())


def find_metric(names: Iterable[str], wanted: Iterable[str]) -> str | None:
    """Return the first of the `wanted` metrics that is among `names`, as those spell it."""
    spellings = {metric_key(name): name for name in names}
    return next((spellings[key] for key in map(metric_key, wanted) if key in spellings), None)


def counts_steps(name: str) -> bool:
    """Return whether a curve runs over training steps, and not over seconds or test batches."""
    is_by_batch = name.startswith(("val", "test")) and name.endswith("_step")
    return name != "hp_metric" and not name.endswith("/time") and not is_by_batch


def is_evaluation(name: str) -> bool:
    """Return whether a process that trains nothing may log this metric."""
    is_epoch = name in ("epoch", "train/epoch")
    return is_epoch or not counts_steps(name) or bool(_EVALUATION.search(name.lower()))


def is_counter(name: str) -> bool:
    """Return whether a metric's value says how far training has come, as `epoch` does."""
    return bool(_CLOCK.fullmatch(metric_key(name)))


def is_runtime(name: str) -> bool:
    """Return whether a metric is the seconds that a launch has trained for."""
    return name.endswith("train_runtime")


def direction_of(name: str) -> Direction | None:
    """Return which way a metric is better, or None if its name does not tell."""
    measure = _meaning(name).measure
    return measure.direction if measure else None


def measures_alike(one: str, other: str) -> bool:
    """Return whether two names are of one measure, as `best_acc` and `val/top1` are."""
    return _meaning(one).measure is _meaning(other).measure


def is_loss(name: str) -> bool:
    """Return whether a metric is a loss, or a perplexity or the like."""
    measure = _meaning(name).measure
    return measure is not None and measure.kind == "loss"


def is_task_metric(name: str) -> bool:
    """Return whether a metric measures the whole task, as an accuracy does and a loss does not."""
    meaning = _meaning(name)
    return meaning.measure is not None and meaning.measure.kind == "task" and meaning.is_plain


def names_its_data(benchmark: str) -> bool:
    """Return whether a benchmark names its own data, unlike `test_acc`: `gsm8k/acc` does."""
    meaning = _meaning(benchmark)
    return meaning.split is None and not (meaning.measure and meaning.is_plain)


def is_validation_loss(name: str) -> bool:
    meaning = _meaning(name)
    return meaning.measure is _LOSS and meaning.split in ("validation", "test")


def is_running_best(name: str) -> bool:
    """Return whether a metric is the best value so far, as `best_acc` is."""
    return "best" in _meaning(name).words


def choose_score(names: Iterable[str], *, held_out: bool = False) -> Score | None:
    """Return the metric that best tells how good a model is, with its direction.

    A validation metric of the task goes first, then the validation loss, then the same on the test
    set, and last a reward or an accuracy without a split. `held_out` leaves out that last kind.
    """
    meanings = {name: _meaning(name) for name in names if counts_steps(name)}
    variants = Counter((each.measure, each.split) for each in meanings.values())
    # The rewards of a reward model are its outputs, and its accuracy is its score.
    is_reward_model = any({"margin", "margins"}.intersection(m.words) for m in meanings.values())
    choices = []
    for name, meaning in meanings.items():
        rank, measure = _rank(meaning, held_out), meaning.measure
        if measure is None or rank is None or (is_reward_model and measure.kind == "reward"):
            continue
        # Of several parts, such as each class's accuracy, none stands for the whole.
        is_part = meaning.is_numbered or not meaning.is_plain
        if not is_part or variants[measure, meaning.split] == 1:
            words = meaning.words
            length = len(words), len("".join(words))
            choices.append(
                (
                    (rank, _MEASURES.index(measure), "mean" not in words, length),
                    name,
                    measure.direction,
                )
            )
    return min(choices)[1:] if choices else None


def _rank(meaning: _Meaning, held_out: bool) -> int | None:
    """Return how fit a metric is to be a score, 0 being best, or None if it is unfit.

    With `held_out`, only validation and test metrics are fit.
    """
    measure, split = meaning.measure, meaning.split
    if measure is None or measure.kind == "partial" or not _EXTREMES.isdisjoint(meaning.words):
        return None
    is_loss = measure.kind == "loss"
    if not meaning.is_plain:
        rank = 5 if is_loss else 2
        return rank if split == "validation" else None
    if split == "validation":
        return 1 if is_loss else 0
    if split == "test":
        return 4 if is_loss else 3
    is_task = measure.kind == "task" and split is None and measure is not _ERROR
    return 6 if not held_out and (is_task or measure.kind == "reward") else None


@lru_cache(maxsize=1024)
def _measure_named(word: str) -> _Measure | None:
    """Return the known measure, such as accuracy or loss, that a word stands for, or None."""
    if not word[0].isalpha():
        return None
    return next((each for each in _MEASURES if re.fullmatch(each.word, word)), None)


@lru_cache(maxsize=65536)
def _meaning(name: str) -> _Meaning:
    """Split a metric's name into words, and find its measure and its split among them."""
    name, is_entry = _LIST_INDEX.subn("", name)  # `acc[1]` is not the top-1 accuracy
    text = _JOINED_SPLIT.sub(r"\1_", metric_key(_CAMEL_CASE.sub("_", name)))
    if _ANY_PHRASE.search(text):
        for phrase, word in _PHRASES.items():
            text = re.sub(phrase, word, text)
    words = tuple(filter(None, text.split("_")))
    named = {word: each for word in words if (each := _measure_named(word))}
    measures = set(named.values())
    # A Dice loss is a loss, and a top-1 error is an error. But a loss rate counts lost games.
    if _LOSS in measures:
        measure = None if {"rate", "ratio"}.intersection(words) else _LOSS
    elif _ERROR in measures:
        measure = _ERROR
    elif len({each.direction for each in measures}) == 1:
        measure = max(measures, key=_MEASURES.index)
    else:
        measure = None
    if any(map(_SPREAD.fullmatch, words)):
        measure = None
    others = [word for word in words if word not in _SPLITS and word not in _PLAIN_WORDS]
    is_numbered = bool(others) and others[-1].isdigit()
    others = others[:-1] if is_numbered else others
    is_plain = all(word == "top1" or named.get(word) is measure for word in others)
    split = next((_SPLITS[word] for word in reversed(words) if word in _SPLITS), None)
    return _Meaning(words, measure, split, is_plain, is_numbered or bool(is_entry))
