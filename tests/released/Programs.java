// The Java of the last release's manual, which must go on compiling. A method's parameters are what
// its block takes for granted. It is never run. Change it only with an entry in CHANGELOG.md.
package dev.gradwire.released;

import ai.djl.*;
import ai.djl.ndarray.*;
import ai.djl.ndarray.types.*;
import ai.djl.nn.*;
import ai.djl.nn.core.*;
import ai.djl.training.*;
import ai.djl.training.dataset.*;
import ai.djl.training.listener.*;
import ai.djl.training.optimizer.*;
import dev.gradwire.*;
import dev.gradwire.spark.*;
import java.nio.file.*;
import java.util.*;
import org.apache.spark.api.java.JavaRDD;

abstract class Programs {
  void readme(DefaultTrainingConfig config) {
    config.addTrainingListeners(Gradwire.listener());
  }

  void checkpoints(
      DefaultTrainingConfig config,
      Model model,
      Shape inputShape,
      Dataset trainingSet,
      Dataset validationSet)
      throws Exception {
    Gradwire gradwire = Gradwire.builder().optCheckpoint(Paths.get("ckpt"), 500).build();
    config.addTrainingListeners(gradwire);

    try (Trainer trainer = model.newTrainer(config)) {
      trainer.initialize(inputShape); // resumes, if ckpt holds a checkpoint
      gradwire.fit(trainer, 10, trainingSet, validationSet);
    }
  }

  void checkpointsInALoop(Gradwire gradwire, Trainer trainer, Dataset trainingSet)
      throws Exception {
    Dataset mine = gradwire.shard(trainingSet);
    for (int epoch = 0; epoch < 10; epoch++) {
      for (Batch batch : trainer.iterateDataset(mine)) {}
    }
  }

  void clusters(
      DefaultTrainingConfig config,
      Model model,
      Shape inputShape,
      Dataset trainingSet,
      Dataset validationSet)
      throws Exception {
    Gradwire gradwire =
        Gradwire.builder()
            .optCluster(Cluster.fromEnvironment())
            .optCheckpoint(Paths.get("/shared/ckpt"), 500)
            .build();
    config
        .addTrainingListeners(gradwire)
        .addTrainingListeners(gradwire.onRankZero(new LoggingTrainingListener()));

    try (Trainer trainer = model.newTrainer(config)) {
      trainer.initialize(inputShape); // joins, and takes worker 0's weights
      gradwire.fit(trainer, 10, trainingSet, validationSet);
    }
  }

  void spark(JavaRDD<float[]> rdd, Model model) throws Exception {
    TrainedWeights weights =
        SparkTraining.train(rdd, (records, cluster) -> trainOn(records, cluster));
    weights.loadInto(model);
  }

  static Model trainOn(Iterator<float[]> records, Cluster cluster) {
    throw new UnsupportedOperationException();
  }

  void compression() {
    Gradwire gradwire =
        Gradwire.builder().optCompression(Compression.parse("topk:0.01,values=bf16")).build();

    System.out.println(gradwire.getBytes());
  }

  void codecAlone(NDManager manager, NDArray array, long seed) {
    byte[] message = Codec.parse("qsgd:4").encode(array, seed);
    NDArray decoded = Codec.decode(manager, message);
  }

  void listener(DefaultTrainingConfig config) {
    config.addTrainingListeners(Gradwire.listener()); // falls back to stock DJL where it cannot run
    config.addTrainingListeners(Gradwire.builder().build()); // throws instead
  }

  void blockOptimizer(Block block) {
    try (BlockOptimizer optimizer =
        Gradwire.builder().build().newOptimizer(block, Optimizer.adam().build())) {
      // For each batch: forward, backward, and then
      optimizer.step();
    }
  }

  void parameterServer(Optimizer optimizer) {
    ParameterServer server = new NativeParameterServer(optimizer);
  }

  void federatedSimulation(long samples, long[] labels) throws Exception {
    ScalableModel model =
        ScalableModel.of(
            widths ->
                new SequentialBlock()
                    .add(Linear.builder().setUnits(widths.of(256)).build())
                    .add(widths.scaler())
                    .add(Activation.reluBlock())
                    .add(Linear.builder().setUnits(10).build()),
            new Shape(1, 784));

    ClientTrainer trainer =
        task -> {
          try (Trainer own = task.getModel().newTrainer(configFor(task.getLearningRate()))) {
            EasyTrain.fit(own, 1, dataOf(task.getClient()), null);
          }
          task.report(samples, labels);
        };

    FederatedOptions options =
        FederatedOptions.builder(100).optClientsPerRound(10).addRate(1, 1).addRate(0.25, 3).build();
    try (FederatedServer server = FederatedServer.builder(model, options).build()) {
      while (server.getRound() < 300) {
        System.out.println(server.simulateRound(trainer));
      }
      Model trained = server.newModel();
    }
  }

  abstract TrainingConfig configFor(float learningRate);

  abstract Dataset dataOf(long client);

  void federatedClients(
      ScalableModel model, FederatedOptions options, long id, ClientTrainer trainer)
      throws Exception {
    FederatedServer.builder(model, options)
        .optAddress("10.0.0.5:29500")
        .build(); // runRound(), and at last finish()
    FederatedClient.builder(model, "10.0.0.5:29500", id).build().run(trainer);
  }

  void formats(NDManager manager, NDArray array, NDList arrays) {
    byte[] message = Wire.serialize(array);
    NDArray copy = Wire.deserialize(manager, message);

    Wire.writeTensorFile(Path.of("state.gwt"), arrays); // an NDList
    NDList state = Wire.readTensorFile(manager, Path.of("state.gwt"));

    Wire.writeSafetensors(Path.of("model.safetensors"), arrays);
    NDList weights = Wire.readSafetensors(manager, Path.of("model.safetensors"));
  }

  void compressedTensors(NDManager manager, NDArray gradient, NDArray residual, long seed) {
    byte[] message = Codec.parse("topk:0.01,values=bf16").encode(gradient, seed);
    NDArray sparse = Codec.decode(manager, message);

    message = Codec.qsgd(4).encode(gradient, seed, residual); // one step of error feedback
  }

  void clipping() {
    Gradwire.builder().optClipGlobalNorm(1f).build();
  }
}
