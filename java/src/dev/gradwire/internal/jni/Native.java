package dev.gradwire.internal.jni;

import com.google.protobuf.InvalidProtocolBufferException;
import com.google.protobuf.Parser;
import dev.gradwire.GradwireException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.Collection;
import java.util.function.LongConsumer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Every native method, bound by cc/jni when {@link NativeLoader} loads the library.
 *
 * <p>Callers pass no nulls, keep the arrays behind tensor handles open, and make one call at a time
 * on a worker. A failure is a {@link GradwireException}.
 */
public final class Native {
  private static final Logger logger = LoggerFactory.getLogger("dev.gradwire.native");

  private Native() {}

  /** The core calls this for each line of its log. */
  static void log(boolean isWarning, byte[] line) {
    if (isWarning) {
      logger.warn("{}", text(line));
    } else {
      logger.info("{}", text(line));
    }
  }

  public static byte[] utf8(String text) {
    return text.getBytes(StandardCharsets.UTF_8);
  }

  public static byte[] utf8(Path file) {
    // toFile refuses a path in another file system, such as a zip's.
    return utf8(file.toFile().getAbsolutePath());
  }

  public static byte[][] utf8(Collection<String> texts) {
    return texts.stream().map(Native::utf8).toArray(byte[][]::new);
  }

  public static String text(byte[] utf8) {
    return new String(utf8, StandardCharsets.UTF_8);
  }

  public static <T> T parse(Parser<T> parser, byte[] message) {
    try {
      return parser.parseFrom(message);
    } catch (InvalidProtocolBufferException e) {
      throw new GradwireException("Gradwire's jar does not match its native library", e);
    }
  }

  /** Returns what the loaded LibTorch says of its own build. */
  static native byte[] describeLibTorch();

  static native long createTuning(long cacheLimit, int operators, boolean hasClock);

  static native void destroyTuning(long tuning);

  /** Writes the bytes that are used, idle and fresh. */
  public static native void readTensorCache(long[] bytes);

  public static native void releaseTensorCache();

  /** Gives the milliseconds of the core's {@code PassClock::Lap}, in its order. */
  public static native void readClock(long tuning, double[] lap);

  public static native boolean hasBfloat16();

  /** Takes the queries, keys and values, with their heads side by side, and then any mask. */
  public static native long attend(long[] tensors, int heads, double dropout);

  /** Takes a serialized {@code dev.gradwire.proto.OptimizerSpec}. */
  static native long createWorker(byte[] optimizer);

  static native void destroyWorker(long worker);

  /** Returns the id that steps use for the parameter. */
  static native int declare(long worker, byte[] name);

  /** Takes a serialized {@code RuleRequest}, and returns a serialized {@code RuleReply}. */
  public static native byte[] follow(long worker, byte[] request);

  /** Returns whether the parameter's optimizer has moments at all. */
  static native boolean needsState(long worker, int id);

  /** Returns whether the optimizer holds anything for the parameter. */
  static native boolean hasState(long worker, int id);

  /** Takes a serialized {@code RunSpec}. The run keeps the worker's state alive. */
  static native long createRun(long worker, byte[] spec);

  static native void destroyRun(long run);

  /** Throws if the settings of a serialized {@code RunSpec} do not go together. */
  public static native void checkRunSpec(byte[] spec);

  /**
   * Applies update number {@code count}; {@link NativeRun} writes the words and reads both results.
   */
  static native int step(
      long run,
      long count,
      byte[][] names,
      long[] words,
      int length,
      int mode,
      double batches,
      boolean isLast,
      double[] measured);

  static native double takeLossScale(long run);

  /** Returns both results again for a step that was deferred, once they are known. */
  static native int catchUp(long run, double[] measured);

  static native void mark(long run, long[] words, int length, boolean areAll);

  /** Takes a serialized {@code RunEvent}, and {@link ModelWords}. */
  static native void tell(long run, byte[] event, byte[][] names, long[] words, int length);

  /** Returns a serialized {@code RunReport}. */
  static native byte[] takeReport(long run);

  static native boolean isAtRest(long run);

  /** Throws if a rule of the compression matches none of the names. */
  public static native void checkRuleNames(byte[] compression, byte[][] names);

  /** Has the job save, and leaves it. May be called during any other call. */
  static native void stop(long run);

  /**
   * Returns a serialized {@code Gathered}. With the run 0, the workers meet in a job of its own.
   */
  static native byte[] gather(long run, byte[] spec, byte[] purpose, byte[] payload);

  /** Returns a serialized {@code ClusterSpec}. */
  public static native byte[] clusterFromEnvironment();

  /** Each checks a spec, and returns it in its standard form. */
  public static native byte[] codecSpec(byte[] spec);

  public static native byte[] compressionSpec(byte[] spec);

  /** The residual may be 0. */
  public static native byte[] compress(byte[] codec, long tensor, long seed, long residual);

  public static native long decompress(byte[] message, long[] limits);

  public static native long[] split(long tensor, int parts, int dimension);

  public static native long[] shard(long tensor, long rows);

  public static native long merge(long[] parts, int dimension);

  public static native double norm(NamedHandles tensors);

  public static native double clip(NamedHandles tensors, double maxNorm, boolean eachAlone);

  public static native long reducePrecision(long tensor, int bits, boolean bfloat);

  public static native long createAverager();

  public static native void destroyAverager(long averager);

  public static native void addToAverage(
      long averager, byte[] worker, NamedHandles tensors, double weight);

  public static native long[] average(long averager, byte[][] names);

  public static native boolean anyHasGradient(long[] weights);

  /** Returns a new tensor: the scaled sum of the gradients or, given none, of the weights' own. */
  public static native long reduce(byte[] name, long[] weights, long[] gradients, double scale);

  /** Copies the first weight to the others, and zeroes their gradients. */
  public static native void broadcastAndClear(byte[] name, long[] weights);

  /** Takes the number of a {@code dev.gradwire.proto.ElementType}, or 0 for the tensor's own. */
  public static native byte[] serialize(long tensor, int storedAs);

  /** Returns a new tensor, or {@link Handles#NO_TENSOR} if the message holds strings. */
  public static native long deserialize(byte[] message, long[] limits);

  /** Atomically writes a tensor file or a safetensors file. */
  public static native void writeTensors(
      byte[] path, boolean safetensors, byte[][] names, long[] tensors);

  /** Returns a file's named tensors, for the three methods below. */
  static native long readTensors(byte[] path, boolean safetensors, long[] limits);

  /** Returns null once all are taken. */
  static native byte[] firstTensorName(long tensors);

  static native long takeFirstTensor(long tensors);

  static native void destroyTensors(long tensors);

  public static native void checkTable(byte[] spec);

  /** Makes an array stand for a new table, unless it stands for one. It is then its anchor. */
  public static native void newTable(long anchor, byte[] spec);

  /** Has a copy of an array stand for the same table, if that stands for any. */
  public static native void shareTable(long source, long copy);

  public static native long[] lookUp(
      byte[] spec, long[] anchors, long[] replicas, long[] inputs, boolean training);

  public static native void prefetch(byte[] spec, long[] anchors, long[] inputs);

  public static native byte[] tableStats(long anchor);

  public static native void putRows(long anchor, long ids, long values);

  public static native void exportTable(long anchor, byte[] file);

  static native long openScan(long anchor);

  static native byte[] scanState(long scan);

  /** Returns no bytes after the last. */
  static native byte[] scanBlock(long scan, long number);

  static native void destroyScan(long scan);

  static native long newRows(long anchor, byte[] state);

  static native void addRows(long rows, byte[] block);

  static native void replaceRows(long anchor, long rows);

  static native void destroyRows(long rows);

  /** Returns another handle of the same tensor. */
  public static native long alias(long tensor);

  public static native long gatherRows(byte[] name, long weight, long ids);

  /** Keeps LibTorch from rewriting the graph of a TorchScript module after its first passes. */
  public static native void keepGraph(long module);

  /**
   * Returns a serialized {@code ClusterSpec} with the environment's file server, if there is one.
   * The next four methods take such a spec as {@code files}.
   */
  public static native byte[] fileServerFromEnvironment();

  /** Overwrites the parameters, and the buffers of these TorchScript modules, from a checkpoint. */
  public static native void loadWeights(
      byte[] files,
      byte[] path,
      boolean ema,
      byte[] prefix,
      NamedHandles parameters,
      byte[][] modulePrefixes,
      long[] modules);

  public static native void exportWeights(
      byte[] files, byte[] path, boolean ema, byte[] prefix, byte[] file);

  /** Returns a serialized {@code StepList}. */
  public static native byte[] checkpointSteps(byte[] files, byte[] folder);

  public static native void goBack(byte[] files, byte[] folder, long step);

  /** Each converts between a serialized {@code ModelSpec} and its text. */
  public static native byte[] parseModelSpec(byte[] text);

  public static native byte[] modelSpecText(byte[] spec);

  public static native long keptWidth(long size, long multiple, double rate);

  /** Overwrites the tensors {@code to} with a random sub-model of those {@code from}. */
  public static native void cutAtRandom(
      byte[] spec, NamedHandles from, double rate, NamedHandles to);

  public static native byte[] clientToken(byte[] token, long client);

  /** Takes a serialized {@code ModelSpec}, {@code Federation} and {@code ClusterSpec}. */
  public static native long createFederatedServer(
      byte[] spec, NamedHandles weights, byte[] settings, byte[] network);

  public static native void destroyFederatedServer(long server);

  public static native int federatedPort(long server);

  public static native long roundNumber(long server);

  /** Returns a serialized {@code RoundReport}. Unless {@code play} is null, it is simulated. */
  public static native byte[] runRound(long server, LongConsumer play);

  public static native byte[] roundText(byte[] report);

  /** Returns a serialized {@code EvaluationReport}. */
  public static native byte[] runEvaluation(long server, long clients, LongConsumer play);

  public static native byte[] evaluationText(byte[] report);

  public static native boolean isBudgetSpent(long server);

  public static native void finishRounds(long server);

  /** May be called during a round. */
  public static native void stopRounds(long server);

  /** Overwrites the tensors. */
  public static native void globalWeights(long server, NamedHandles tensors);

  /** With the server 0, it dials the address of a serialized {@code ClusterSpec}. */
  public static native long createFederatedClient(
      long server,
      byte[] network,
      long id,
      double maxRate,
      long patienceMillis,
      long fewestInSum,
      byte[] memoryFile);

  public static native void destroyFederatedClient(long client);

  /** Returns a serialized {@code Assignment}, which is empty if there is none. */
  public static native byte[] nextTask(long client, boolean wait);

  public static native void takeTaskWeights(long client, NamedHandles tensors);

  /**
   * Returns why the server did not accept the reply, if it did not. It takes a serialized {@code
   * ClientRequest.Evaluation}.
   */
  public static native byte[] reply(long client, NamedHandles tensors, byte[] told, long[] labels);
}
