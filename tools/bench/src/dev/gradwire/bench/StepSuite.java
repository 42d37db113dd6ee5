package dev.gradwire.bench;

import ai.djl.ndarray.NDArray;
import ai.djl.training.LocalParameterServer;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import dev.gradwire.Gradwire;
import dev.gradwire.Group;
import dev.gradwire.Lion;
import dev.gradwire.NativeParameterServer;
import dev.gradwire.ParameterKind;
import dev.gradwire.Recipe;
import dev.gradwire.bench.TrainingWorker.Side;
import dev.gradwire.bench.TrainingWorker.Timed;
import dev.gradwire.examples.Samples;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.function.BiConsumer;
import java.util.function.Supplier;

/** The optimizer's step on one machine, beside stock DJL, PyTorch and a bare loop. */
final class StepSuite {
  private static final int CHECKED_STEPS = 2;
  private static final List<Workload> MODELS =
      List.of(Workload.SMALL, Workload.DEEP, Workload.RESNET, Workload.WIDE);

  private StepSuite() {}

  static List<Case> cases() {
    List<Case> cases = new ArrayList<>();
    for (Workload each : MODELS) {
      String name = "step/adam/" + each.label();
      cases.add(new Case(name, () -> inOwnJvms(each)));
      cases.add(new Case(name, () -> TorchPeer.compareSteps(each, adam(), "adam")));
    }
    cases.add(new Case("step/adam/wide", () -> bareLoop(adam(), /* checks= */ true)));
    for (Workload each : MODELS) {
      cases.add(
          new Case(
              "step/sgd-momentum/" + each.label(),
              () -> trainers(each, () -> sgd(0.9f), Training::timeStep)));
    }
    for (Workload each : List.of(Workload.SMALL, Workload.WIDE)) {
      cases.add(new Case("step/adam-4-replicas/" + each.label(), () -> replicas(each)));
    }
    for (Workload each : MODELS) {
      cases.add(new Case("step/adam-checked/" + each.label(), () -> checking(each)));
    }
    cases.add(new Case("step/adam-clipped/wide", StepSuite::clipping));
    cases.addAll(recipeCases());
    return cases;
  }

  private static List<Case> recipeCases() {
    List<Case> cases = new ArrayList<>();
    for (Workload each : List.of(Workload.DEEP, Workload.WIDE)) {
      cases.add(new Case("step/groups/" + each.label(), () -> besidePlain(each, threeGroups())));
    }
    cases.add(
        new Case(
            "step/adam-ema/wide",
            () -> TorchPeer.compareSteps(Workload.WIDE, averaged(), "adamw-ema")));
    cases.add(ScaleSuite.inWorker("step/adam-bf16/wide", "plain", "wide bf16=1", "wide"));
    cases.add(ScaleSuite.inWorker("step/adam-bf16/minilm", "plain", "minilm bf16=1", "minilm"));
    cases.add(
        new Case("step/lion/wide", () -> bareLoop(Lion.builder().build(), /* checks= */ true)));
    cases.add(
        new Case(
            "step/lion-unchecked/wide",
            () -> bareLoop(Lion.builder().build(), /* checks= */ false)));
    for (int bits : List.of(16, 8)) {
      cases.add(
          new Case(
              "step/adam-" + bits + "bit/wide",
              () ->
                  besidePlain(Workload.WIDE, Recipe.builder(adamW()).optMomentBits(bits).build())));
    }
    return cases;
  }

  static Optimizer adam() {
    return Optimizer.adam().build();
  }

  private static Optimizer adamW() {
    return Optimizer.adamW().build();
  }

  private static Optimizer averaged() {
    return Recipe.builder(adamW()).optLikePyTorch(true).optEma(0.999f).build();
  }

  /** Each has an optimizer of its own, and so a pass, yet all compute nearly what one does. */
  private static Optimizer threeGroups() {
    return Recipe.builder(adamW())
        .addGroup(Group.ofKinds(ParameterKind.BIAS).withWeightDecay(0))
        .addGroup(Group.ofNames("02*").withWeightDecay(0.011f).withRateScale(0.9999f))
        .build();
  }

  private static List<Comparison> besidePlain(Workload workload, Optimizer recipe)
      throws IOException {
    return compare(
        "plain",
        new Training(workload, recipe, true),
        new Training(workload, adamW(), true),
        Training::timeStep);
  }

  private static List<Comparison> inOwnJvms(Workload workload) throws IOException {
    try (Race race =
        new Race(
            TrainingWorker.command(workload, Side.LISTENER, Timed.STEP, false),
            Agreement.ROUNDING)) {
      race.add("djl", TrainingWorker.command(workload, Side.STOCK, Timed.STEP, false));
      race.add("djl-huge", TrainingWorker.command(workload, Side.STOCK, Timed.STEP, true));
      return race.run();
    }
  }

  private static Optimizer sgd(float momentum) {
    return Optimizer.sgd()
        .setLearningRateTracker(Tracker.fixed(0.001f))
        .optMomentum(momentum)
        .build();
  }

  private static void timeStep(ReplicaTraining side, Samples times) {
    side.backward();
    times.time(side::step);
  }

  private static List<Comparison> trainers(
      Workload workload, Supplier<Optimizer> optimizer, BiConsumer<Training, Samples> measure)
      throws IOException {
    return compare(
        "djl",
        new Training(workload, optimizer.get(), true),
        new Training(workload, optimizer.get(), false),
        measure);
  }

  /** The loop works on the trainer's own weights and gradients, and on moments of its own. */
  private static List<Comparison> bareLoop(Optimizer optimizer, boolean checks) throws IOException {
    Gradwire gradwire = Gradwire.builder().optTensorCache(0).optCheckFinite(checks).build();
    try (Training training = new Training(Workload.WIDE, optimizer, List.of(gradwire))) {
      List<Runnable> loops = new ArrayList<>();
      for (NDArray weight : training.weights()) {
        long mean = Peers.zerosOnHugePages(weight);
        long variance = optimizer instanceof Lion ? 0 : Peers.zerosOnHugePages(weight);
        loops.add(() -> Peers.bareStep(Peers.handle(weight), mean, variance));
      }
      return List.of(
          Comparison.inTurns(
              "memory",
              training::timeStep,
              times -> {
                training.backward();
                times.time(() -> loops.forEach(Runnable::run));
              }));
    }
  }

  private static List<Comparison> checking(Workload workload) throws IOException {
    Gradwire unchecked = Gradwire.builder().optTensorCache(0).optCheckFinite(false).build();
    return compare(
        "bare",
        new Training(workload, adam(), true),
        new Training(workload, adam(), List.of(unchecked)),
        Training::timeStep);
  }

  /** The bound is never reached, so both sides compute the same, and the cost is as ever. */
  private static List<Comparison> clipping() throws IOException {
    Gradwire clipped = Gradwire.builder().optTensorCache(0).optClipGlobalNorm(1e9f).build();
    return compare(
        "plain",
        new Training(Workload.WIDE, adam(), List.of(clipped)),
        new Training(Workload.WIDE, adam(), true),
        Training::timeStep);
  }

  private static List<Comparison> compare(
      String peer, Training ours, Training theirs, BiConsumer<Training, Samples> measure) {
    try (ours;
        theirs) {
      Agreement.check(
          ours.weights(),
          theirs.weights(),
          () -> {
            for (int i = 0; i < CHECKED_STEPS; i++) {
              ours.batch();
              theirs.batch();
            }
          });
      return List.of(
          Comparison.inTurns(
              peer, times -> measure.accept(ours, times), times -> measure.accept(theirs, times)));
    }
  }

  private static List<Comparison> replicas(Workload workload) throws IOException {
    // Stock DJL advances an optimizer once a replica, so only one without state can agree with it.
    try (ReplicaTraining ours = new ReplicaTraining(workload, new NativeParameterServer(sgd(0)));
        ReplicaTraining theirs = new ReplicaTraining(workload, new LocalParameterServer(sgd(0)))) {
      Agreement.check(
          ours.weights(),
          theirs.weights(),
          () -> {
            timeStep(ours, new Samples());
            timeStep(theirs, new Samples());
          });
    }
    try (ReplicaTraining ours = new ReplicaTraining(workload, new NativeParameterServer(adam()));
        ReplicaTraining theirs = new ReplicaTraining(workload, new LocalParameterServer(adam()))) {
      return List.of(
          Comparison.inTurns(
              "djl", times -> timeStep(ours, times), times -> timeStep(theirs, times)));
    }
  }
}
