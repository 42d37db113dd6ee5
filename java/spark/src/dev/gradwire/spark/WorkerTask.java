package dev.gradwire.spark;

import ai.djl.Device;
import ai.djl.Model;
import ai.djl.engine.Engine;
import dev.gradwire.Cluster;
import java.io.IOException;
import java.io.Serializable;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.Timer;
import java.util.TimerTask;
import org.apache.spark.BarrierTaskContext;
import org.apache.spark.BarrierTaskInfo;
import org.apache.spark.SparkEnv;
import org.apache.spark.resource.ResourceInformation;
import scala.collection.Iterator;
import scala.jdk.javaapi.CollectionConverters;
import scala.runtime.AbstractFunction1;

/**
 * One worker, as a barrier task. The first one's result is its model's parameters.
 *
 * @param <T> the type of the records
 */
final class WorkerTask<T> extends AbstractFunction1<Iterator<T>, Iterator<byte[]>>
    implements Serializable {
  private static final long serialVersionUID = 1L;
  private static final long WATCH_MILLIS = 200;

  private final TrainingFunction<T> function;
  private final String token;
  private final TlsVariables driverTls = new TlsVariables();

  WorkerTask(TrainingFunction<T> function, String token) {
    this.function = function;
    this.token = token;
  }

  @Override
  public Iterator<byte[]> apply(Iterator<T> records) {
    BarrierTaskContext context = BarrierTaskContext.get();
    Timer watch = interruptWhenKilled(context);
    try (Model model = function.train(CollectionConverters.asJava(records), meet(context))) {
      Objects.requireNonNull(model, "the training function returned no model");
      List<byte[]> result = context.partitionId() == 0 ? TrainedWeights.chunksOf(model) : List.of();
      return CollectionConverters.asScala(result.iterator());
    } catch (RuntimeException e) {
      throw e;
    } catch (Exception e) {
      throw new IllegalStateException("worker " + context.partitionId() + " failed: " + e, e);
    } finally {
      watch.cancel();
    }
  }

  private Cluster meet(BarrierTaskContext context) throws IOException {
    int rank = context.partitionId();
    String[] hosts =
        Arrays.stream(context.getTaskInfos()).map(WorkerTask::hostOf).toArray(String[]::new);
    String[] executors = context.allGather(SparkEnv.get().executorId());
    if (Arrays.stream(executors).distinct().count() < executors.length) {
      throw new IllegalStateException(
          "two workers share an executor, and DJL can train only one model at a time in a JVM. Set"
              + " spark.task.cpus to spark.executor.cores, and in local mode use one partition.");
    }
    String port = context.allGather(rank == 0 ? freePort(hosts[0]) : "")[0];
    Cluster.Builder cluster =
        Cluster.builder()
            .setRank(rank, hosts.length)
            // A stage keeps its number when it is retried.
            .optJobName(SparkEnv.get().conf().getAppId() + "-stage-" + context.stageId())
            .optAddress(hosts[0] + ":" + port)
            .optBindHost(hosts[rank].replaceAll("[\\[\\]]", ""))
            .optToken(token)
            .optDevices(assignedGpus(context));
    if (Arrays.stream(hosts).filter(hosts[rank]::equals).count() > 1) {
      cluster.optLocalRank((int) Arrays.stream(hosts, 0, rank).filter(hosts[rank]::equals).count());
    }
    driverTls.applyTo(cluster);
    return cluster.build();
  }

  /** Returns those that Spark has given to this task, if it schedules GPUs. */
  private static Device[] assignedGpus(BarrierTaskContext context) {
    ResourceInformation gpus = context.resourcesJMap().get("gpu");
    if (gpus == null) {
      return new Device[0];
    }
    List<String> addresses = List.of(gpus.addresses());
    return Arrays.stream(Engine.getInstance().getDevices())
        .filter(device -> addresses.contains(Integer.toString(device.getDeviceId())))
        .toArray(Device[]::new);
  }

  private static String hostOf(BarrierTaskInfo task) {
    return task.address().replaceFirst(":\\d+$", "");
  }

  private static String freePort(String host) throws IOException {
    try (ServerSocket socket = new ServerSocket(0, 1, InetAddress.getByName(host))) {
      return Integer.toString(socket.getLocalPort());
    }
  }

  /** Spark only marks a task as killed, and its retry needs the executor that this one holds. */
  private static Timer interruptWhenKilled(BarrierTaskContext context) {
    Thread thread = Thread.currentThread();
    Timer timer = new Timer("gradwire-task-watch", true);
    timer.schedule(
        new TimerTask() {
          @Override
          public void run() {
            if (context.isInterrupted()) {
              thread.interrupt();
              timer.cancel();
            }
          }
        },
        WATCH_MILLIS,
        WATCH_MILLIS);
    return timer;
  }
}
