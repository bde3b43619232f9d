"""Taking a model's train_step or test_step on all replicas, with the result that one process would have.

A batch is shared out where the self-check has found that to be right. Otherwise every worker computes all of it.
"""

from __future__ import annotations

import contextlib
import time
from typing import Any, Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tensorhop.training import internals, models, variables
from tensorhop.training.data import batches
from tensorhop.training.data.feed import Share
from tensorhop.training.notices import TrainingError, advise, note
from tensorhop.training.parallel import checks, metrics, rounding
from tensorhop.training.parallel.exchange import Rule
from tensorhop.training.parallel.execution import Execution
from tensorhop.training.parallel.programs import Program
from tensorhop.training.parallel.replicas import Replicas
from tensorhop.training.parallel.sharing import syncs_batch_norm
from tensorhop.training.parallel.team import Team
from tensorhop.training.parallel.transport import allocator
from tensorhop.training.timing import StepTimer

# A model is checked at its first few batch sizes, and again at these steps, as terms that began at zero come to life.
_LATER_CHECKS = frozenset(10**power for power in range(1, 10))
_SIZES_CHECKED = 3


class Step:
    def __init__(self, model: Any, team: Team, training: bool, class_weight: Mapping[int, float] | None) -> None:
        self._model, self._team, self._training = model, team, training
        self._method = method_of(model, training, class_weight, with_xla=team.replicas == 1)
        self._programs: list[Program] = []
        self._rules: dict[str, Rule] = {}
        self._replicas = Replicas(team.devices, [], [])
        self._state: list[Any] = []
        #: The variables that the step uses beyond the model's own, such as those of a model that it only refers to.
        self.others: list[Any] = []
        #: What each replica's latest step returned, and its fraction of the rows.
        self._latest: list[tuple[dict[str, Any], float]] = []
        self._has_remarked = self._has_told_of_rounding = self._has_given_up = self._is_next_shared = False
        self.is_eager, self.timer = bool(model.run_eagerly), StepTimer()
        #: The seconds for which the latest step waited for the other replicas, if that is known.
        self.waited: float | None = None
        self.begin(seed=0, tick=0)

    @classmethod
    def of(cls, model: Any, team: Team, training: bool, class_weight: Mapping[int, float] | None = None) -> Step:
        """Traces last as long as Keras's own would, which is until the model is compiled again."""
        (model.make_train_function if training else model.make_test_function)()
        keras_function = model.train_function if training else model.test_function
        kept: dict[str, Step] = vars(keras_function).setdefault("tensorhop_steps", {})
        key = repr((class_weight, internals.is_deterministic()))
        if key not in kept:
            kept[key] = cls(model, team, training, class_weight)
        return kept[key]

    def begin(self, seed: int, tick: int) -> None:
        """Start a fit. `seed` and `tick`, the number of the step, fix the numbers that tf.random draws in it."""
        self._seed, self.tick, self._taken = seed, tick, 0
        self._by_shapes: dict[tuple[Any, ...], Program] = {}
        #: Whether batches of each size that has been checked may be shared out.
        self._sizes: dict[int, bool] = {}
        #: Whether every worker computes all of each batch.
        self.is_whole = self._team.replicas == 1

    def begin_lone_step(self, share: Share, seed: int) -> None:
        """For train_on_batch, where the script may have done anything since the last step."""
        self._seed = seed
        self._by_shapes.clear()
        self.build(share)
        self.align()

    def build(self, example: Share) -> None:
        """Create every variable that the step needs, without taking one, so that a checkpoint can be loaded."""
        model = self._model
        if not model.run_eagerly:
            self._program_for(example)
            return
        build_from(model, example.part(0), self._training)
        self._state = own_variables(model)
        if not self.is_whole:
            self._give_up_sharing("it runs eagerly, where a step cannot be checked", "Leave out run_eagerly.")

    def _program_for(self, share: Share) -> Program:
        if share.shapes not in self._by_shapes:
            exact = share.spec
            fitting = (each for each in self._programs if batches.common_spec(each.spec, exact) == each.spec)
            self._by_shapes[share.shapes] = next(fitting, None) or self._new_program(exact)
        return self._by_shapes[share.shapes]

    def _new_program(self, exact: Any) -> Program:
        """As in Keras, the first trace has the first batch's shapes, and a dimension is free once it has differed."""
        spec = batches.common_spec(exact, *(program.spec for program in self._programs[-1:]))
        spec = exact if spec is None else spec
        if self._team.replicas > 1:
            spec = batches.with_rows(spec, None)
        try:
            program = Program(self._model, self._team, self._method, spec)
        except Exception:  # Whatever a step makes of a size that is None.
            if spec == exact:
                raise
            program = Program(self._model, self._team, self._method, exact)
        self._programs.append(program)
        self._find_variables(program)
        return program

    def _find_variables(self, program: Program) -> None:
        counters = models.metric_variables(self._model)
        own = own_variables(self._model)
        known = {id(variables.first(variable).handle) for variable in own + counters + self.others}
        handles = [each for each in program.whole.function.captured_inputs if each.dtype == tf.resource]
        found = (internals.variable_behind(handle) for handle in handles if id(handle) not in known)
        self.others += [variable for variable in found if variable is not None and variable.dtype.is_numpy_compatible]
        self._state = own + self.others
        self._replicas.collect_counts()
        self._replicas = Replicas(self._team.devices, self._state, counters)

    def align(self) -> None:
        """Give every replica the chief's variables, whatever scripts and callbacks have done to them."""
        self._team.agree_on(self._state)
        self.refresh()

    def align_averages(self) -> None:
        """Replicas that normalize by their own rows drift apart in their moving averages."""
        if not syncs_batch_norm():
            self._team.agree_on([each for each in models.weights(self._model) + self.others if not each.trainable])
            self.refresh()

    def refresh(self) -> None:
        self._replicas.refresh()

    def prepare(self, share: Share) -> None:
        """Trace and check the next step, where that is due."""
        self.tick += 1
        self._taken += 1
        if not self.is_whole:
            self._program_for(share).expect(share.total)
        self._is_next_shared = not self.is_whole and self._may_share(share)
        if self._is_next_shared:
            _ = self._program_for(share).chosen
        elif not self.is_eager:
            self._program_for(share)

    def take(self, share: Share, flags: Sequence[float]) -> Sequence[float]:
        """Take the step that has been prepared. Returns the sums of all workers' `flags`."""
        if not self._is_next_shared:
            self._take_whole(share)
            began, summed = time.perf_counter(), self._team.sum(flags)
            self.waited = time.perf_counter() - began if self._team.size > 1 else 0.0
            return summed  # type: ignore[no-any-return]
        outputs = self._execution(share).shared(share, self._rules, flags)
        self.waited = min(float(each["waited"]) for each in outputs) if "waited" in outputs[0] else None
        self._latest = [(each["logs"], rows / share.total) for each, rows in zip(outputs, np.diff(share.bounds))]
        # A lone worker need not wait for its GPU to learn what it has just said.
        return outputs[0]["flags"].numpy() if self._team.size > 1 else flags

    def _execution(self, share: Share, is_trial: bool = False) -> Execution:
        program = self._program_for(share)
        return Execution(program, self._replicas, self._team, self._seed, self.tick, is_trial)

    def _take_whole(self, share: Share) -> None:
        if not self.is_whole:
            self.align_averages()
        # Between steps that are shared out, only the chief may count this one.
        counts = None if self.is_whole or self._team.is_chief else metrics.values(self._model)
        if self._model.run_eagerly:
            logs = metrics.flattened(self._method(share.whole()))
        else:
            logs = self._execution(share).whole(share.whole())["logs"]
        self._latest = [(logs, float(self._team.is_chief))]
        if counts is not None:
            metrics.write(self._model, counts)
        if not self.is_whole:
            self.refresh()

    def _may_share(self, share: Share) -> bool:
        size, is_first = share.total, not self._sizes
        if not is_first and not (share.has_rows and self._program_for(share).can_share(size)):
            return False
        # Shares of one row are where a squeeze goes wrong.
        is_new = size not in self._sizes and (len(self._sizes) < _SIZES_CHECKED or size < 2 * self._team.replicas)
        if is_new or self._taken in _LATER_CHECKS:
            execution = self._execution(share, is_trial=True)
            self.align_averages()
            minds_rounding = self._minds_rounding()
            optimizer = self._amplifier() if minds_rounding and (is_first or not is_new) else None
            with allocator.giving_back() if self._team.size > 1 else contextlib.nullcontext():
                verdict = checks.examine(self._model, execution, share, self._state, self._rules, optimizer is not None)
            self._sizes[size] = verdict.obstacle is None
            if verdict.obstacle is None:
                self._rules = verdict.rules
                self._remark(verdict)
            elif size == max(self._sizes):
                self._give_up_sharing(verdict.obstacle, verdict.cure)
            if minds_rounding:
                self._tell_of_rounding(verdict, optimizer)
        return self._sizes.get(size, True)

    def _remark(self, verdict: checks.Verdict) -> None:
        """Only once for a model, though each check finds other figures."""
        if verdict.remark and not self._has_remarked and self._team.is_chief:
            note(f"The model {self._model.name!r} {verdict.remark}")
            self._has_remarked = True

    def _minds_rounding(self) -> bool:
        """Not once the user has heard of it, or has given equality up."""
        is_unequal = not syncs_batch_norm() and models.unsynchronized_batch_norms(self._model)
        return self._training and not self._has_told_of_rounding and not is_unequal

    def _amplifier(self) -> Any:
        """An optimizer that may make much of rounding."""
        return next(filter(models.is_adaptive, models.optimizers(self._model)), None)

    def _tell_of_rounding(self, verdict: checks.Verdict, optimizer: Any) -> None:
        """The model is right, and so gets no note. But whoever compares its weights would think otherwise."""
        advice = rounding.advice(self._model, verdict, optimizer)
        # All workers must agree on it, as it decides how many steps the next check takes.
        self._has_told_of_rounding = bool(self._team.from_chief(advice is not None))
        if advice and self._team.is_chief:
            advise(advice)

    def _give_up_sharing(self, obstacle: str, cure: str) -> None:
        counts_here = self._team.is_chief or self._taken > 1
        self._replicas.collect_counts()
        metrics.write(self._model, metrics.totals(self._model, self._team, counts_here))
        self.is_whole = True
        if self._training and self._team.is_chief and not self._has_given_up:
            advise(
                f"Every worker computes whole batches of the model {self._model.name!r}, because {obstacle}. It "
                f"learns as in one process, and no faster. {cure}"
            )
        self._has_given_up = True

    def follow(self, training: Step) -> None:
        """Validate on whole batches if training needs them. The loss of one batch can pass the check by chance."""
        self.is_whole |= training.is_whole

    def reset_metrics(self) -> None:
        self._replicas.discard_counts()
        self._model.reset_metrics()

    def counts(self) -> list[Any]:
        """The metrics' variables as one process would have them."""
        self._replicas.collect_counts()
        return metrics.totals(self._model, self._team, counts_here=self._team.is_chief or not self.is_whole)

    def restore_counts(self, counts: list[Any]) -> None:
        counts_here = self._team.is_chief or self.is_whole
        metrics.write(self._model, counts if counts_here else [np.zeros_like(count) for count in counts])

    def show_counts(self) -> None:
        """Leave the totals in every worker's metrics, for whoever reads them before they are next reset."""
        if self._team.replicas > 1 and self._team.strategy is tf.distribute.get_strategy():
            metrics.write(self._model, self.counts())

    @property
    def own_logs(self) -> dict[str, Any]:
        """What this worker's latest step returned."""
        return self._latest[0][0] if self._latest else {}

    def logs(self) -> dict[str, Any]:
        """What Keras would log now in one process."""
        results = metrics.results(self._model, self.counts() if self._team.replicas > 1 else None)
        if self._team.replicas == 1:
            return metrics.logs(results, self.own_logs, lambda name: self.own_logs[name])

        def merged(name: str) -> Any:
            rule = self._rules.get(f"log {name}", Rule.MEAN)
            return self._team.sum(sum(metrics.mean(logs[name]) * rule.factor(part) for logs, part in self._latest))

        aliases = self._programs[-1].whole.aliases if self._programs else None
        return metrics.logs(results, self.own_logs, merged, aliases)


def own_variables(model: Any) -> list[Any]:
    """Those that a checkpoint holds by name: weights, seeds and the optimizers' state."""
    optimizers = models.optimizers(model)
    state = [variable for optimizer in optimizers for variable in models.optimizer_variables(optimizer)]
    rates = [rate for rate in map(models.learning_rate, optimizers) if rate is not None]
    return variables.distinct(models.weights(model) + models.seeds(model) + state + rates)


def build_from(model: Any, batch: Any, training: bool) -> None:
    """Create what variables can be without tracing a step: those of a step that is Keras's own, and the optimizer's."""
    is_custom = not models.is_from_keras(model.train_step if training else model.test_step)
    if not model.built and not is_custom:
        row = batches.cut(batch, 0, 1)
        model(row[0] if isinstance(row, tuple) else row)
    is_dense = all(isinstance(leaf, tf.Tensor) for leaf in batches.leaves(batch))
    if models.is_keras_3(model) and not is_custom and is_dense:
        internals.build_symbolically(model, batch)
    if training and model.built and len(models.optimizers(model)) == 1:
        models.build_optimizer(model.optimizer, model.trainable_variables)


def method_of(
    model: Any, training: bool, class_weight: Mapping[int, float] | None, with_xla: bool
) -> Callable[..., Any]:
    """`with_xla` compiles the step as one, which is for a lone replica. Several have theirs compiled in parts."""
    method = model.train_step if training else model.test_step
    if not model.run_eagerly:
        if not models.is_keras_3(model):
            method = internals.with_autograph(method)
        if with_xla and internals.wants_xla(model):
            method = tf.function(method, jit_compile=True, autograph=False)
    return (lambda batch: method(_weighted(batch, class_weight))) if class_weight else method


def _weighted(batch: Any, class_weight: Mapping[int, float]) -> Any:
    x, y, sample_weight = (*batch, None, None)[:3] if isinstance(batch, tuple) else (batch, None, None)
    if y is None or tf.nest.is_nested(y):
        raise TrainingError("class_weight needs batches with a single target. Use sample weights instead.")
    weight = _class_weights(y, class_weight)
    if sample_weight is not None:
        weight *= tf.reshape(tf.cast(sample_weight, weight.dtype), tf.shape(weight))
    return x, y, weight


def _class_weights(y: Any, class_weight: Mapping[int, float]) -> Any:
    """Each label's weight, or 1 for a class that has none. Labels are numbers, or one-hot along the last axis."""
    if y.shape.rank > 1:
        y = y[..., 0] if y.shape[-1] == 1 else tf.argmax(y, axis=-1)
    labels = tf.cast(tf.round(tf.cast(y, tf.float32)), tf.int32)
    by_class = {int(label): float(weight) for label, weight in class_weight.items()}
    unnamed = max(by_class) + 1
    table = tf.constant([by_class.get(label, 1.0) for label in range(unnamed + 1)])
    return tf.gather(table, tf.where((labels >= 0) & (labels < unnamed), labels, unnamed))
