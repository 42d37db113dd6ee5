package dev.gradwire;

import ai.djl.Device;
import ai.djl.engine.Engine;
import dev.gradwire.internal.jni.Native;
import dev.gradwire.internal.jni.NativeLoader;
import dev.gradwire.proto.ClusterSpec;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.stream.Stream;

/**
 * One worker's place in a job of several processes.
 *
 * <pre>{@code
 * Gradwire.builder().optCluster(Cluster.fromEnvironment()).build();
 * Cluster.fromEnvironment().toBuilder().optLocalSteps(20).build();
 * }</pre>
 *
 * <p>It serves several trainers in turn, but one at a time. Immutable.
 */
public final class Cluster {
  /** For {@link Builder#optStaleness}: no worker ever waits for another. */
  public static final int ASYNCHRONOUS = -1;

  final ClusterSpec spec;
  private final boolean sharesMachine;

  /** Empty unless the program has chosen them. */
  private final List<Device> devices;

  private Cluster(ClusterSpec spec, boolean sharesMachine, List<Device> devices) {
    this.spec = spec;
    this.sharesMachine = sharesMachine;
    this.devices = devices;
  }

  /**
   * Reads what {@code gradwire launch}, torchrun, Slurm, Open MPI or a plain {@code RANK}, {@code
   * WORLD_SIZE}, {@code MASTER_ADDR} and {@code MASTER_PORT} have set, and the {@code GRADWIRE_}
   * variables. With none of them, the program trains alone.
   *
   * @return this process's place
   * @throws GradwireException naming a variable that is missing or wrong
   */
  public static Cluster fromEnvironment() {
    NativeLoader.load();
    ClusterSpec spec = Native.parse(ClusterSpec.parser(), Native.clusterFromEnvironment());
    return new Cluster(spec, spec.getWorkers() > 1 && launcherSharesMachine(), List.of());
  }

  /** Asks the innermost launcher. Slurm writes one worker on each of 8 nodes as "1(x8)". */
  private static boolean launcherSharesMachine() {
    return Stream.of(
            "LOCAL_WORLD_SIZE",
            "LOCAL_RANK",
            "OMPI_COMM_WORLD_LOCAL_SIZE",
            "MPI_LOCALNRANKS",
            "SLURM_STEP_TASKS_PER_NODE",
            "SLURM_TASKS_PER_NODE")
        .filter(name -> !System.getenv().getOrDefault(name, "").isBlank())
        .findFirst()
        .map(
            name ->
                name.equals("LOCAL_RANK")
                    || !System.getenv(name).matches("\\s*1(\\(x\\d+\\))?\\s*"))
        .orElse(false);
  }

  /**
   * Returns a builder, which starts as a worker that is alone.
   *
   * @return a new builder
   */
  public static Builder builder() {
    return new Cluster(ClusterSpec.newBuilder().setWorkers(1).build(), false, List.of())
        .toBuilder();
  }

  /**
   * Returns a builder that starts with these settings.
   *
   * @return a new builder
   */
  public Builder toBuilder() {
    return new Builder(this);
  }

  /**
   * Returns this worker's number.
   *
   * @return from 0 to below the world size
   */
  public int getRank() {
    return spec.getRank();
  }

  /**
   * Returns the number of workers.
   *
   * @return at least 1
   */
  public int getWorldSize() {
    return spec.getWorkers();
  }

  /**
   * Returns this worker's number among those on its machine.
   *
   * @return from 0
   */
  public int getLocalRank() {
    return spec.getLocalRank();
  }

  /**
   * Returns the device that this worker should make its model on.
   *
   * @return the first of {@link Builder#optDevices}, or else the GPU of its local rank or, with no
   *     GPU, the CPU
   */
  public Device getDevice() {
    return devices.isEmpty()
        ? ofLocalRank(List.of(Engine.getInstance().getDevices()))
        : devices.get(0);
  }

  /**
   * Returns the job's name.
   *
   * @return the name, which is empty if it has none
   */
  public String getJobName() {
    return spec.getJobName();
  }

  /** Says which worker this is, and nothing secret. */
  @Override
  public String toString() {
    return "worker " + getRank() + " of " + getWorldSize();
  }

  /** Returns which of the machine's devices are this worker's. */
  List<Device> ownAmong(List<Device> all) {
    if (!devices.isEmpty()) {
      return devices;
    }
    return sharesMachine ? List.of(ofLocalRank(all)) : all;
  }

  private Device ofLocalRank(List<Device> all) {
    return all.get(Math.floorMod(getLocalRank(), all.size()));
  }

  /** Returns the security of {@code settings}, or else of the environment, with this address. */
  static ClusterSpec networkOf(Cluster settings, String address) {
    return (settings == null ? fromEnvironment() : settings)
        .spec.toBuilder().setAddress(address).build();
  }

  /** Returns the core's name for a checkpoint folder. No working directory counts on a server. */
  static String nameOf(Path folder, ClusterSpec files) {
    return files.getFileServer().isEmpty()
        ? folder.toFile().getAbsolutePath()
        : folder.toString().isEmpty() ? "." : folder.toString();
  }

  /** Builds a {@link Cluster}. {@link Gradwire.Builder#build} checks the settings. */
  public static final class Builder {
    private final ClusterSpec.Builder spec;
    private boolean sharesMachine;
    private List<Device> devices;

    private Builder(Cluster start) {
      spec = start.spec.toBuilder();
      sharesMachine = start.sharesMachine;
      devices = start.devices;
    }

    /**
     * Says which worker this is.
     *
     * @param rank from 0
     * @param worldSize the number of workers
     * @return this builder
     */
    public Builder setRank(int rank, int worldSize) {
      spec.setRank(rank).setWorkers(worldSize);
      return this;
    }

    /**
     * Says that this worker shares its machine, and sets its number among those there. A trainer
     * that would use every GPU then uses only the one of that number.
     *
     * @param localRank 0 by default
     * @return this builder
     */
    public Builder optLocalRank(int localRank) {
      spec.setLocalRank(localRank);
      sharesMachine = true;
      return this;
    }

    /**
     * Sets the devices that a trainer uses in place of DJL's default, which is every GPU.
     *
     * @param own by default the GPU of the local rank, or all if no other worker is on the machine
     * @return this builder
     */
    public Builder optDevices(Device... own) {
      if (Stream.of(own).distinct().count() < own.length) {
        throw new IllegalArgumentException("a device is listed twice in " + List.of(own));
      }
      devices = List.of(own);
      return this;
    }

    /**
     * Names the job. Workers of different names never share one, even at the same address.
     *
     * @param name the same on every worker, one that restarts included; empty by default
     * @return this builder
     */
    public Builder optJobName(String name) {
      spec.setJobName(Objects.requireNonNull(name, "name"));
      return this;
    }

    /**
     * Has each worker host a shard.
     *
     * @param address the {@code HOST:PORT} at which worker 0 listens
     * @return this builder
     */
    public Builder optAddress(String address) {
      spec.setAddress(address).clearServers();
      return this;
    }

    /**
     * Puts the shards on processes of {@code gradwire serve}.
     *
     * @param addresses each one's {@code HOST:PORT}, in the same order on every worker
     * @return this builder
     */
    public Builder optServers(String... addresses) {
      spec.clearServers().addAllServers(List.of(addresses));
      return this;
    }

    /**
     * Sets how many processes hold each shard. With two, the job outlives the loss of any one
     * process, and workers can go and come. It then needs {@link #optStore a store}.
     *
     * @param copies 1, which is the default, or 2
     * @return this builder
     */
    public Builder optCopies(int copies) {
      spec.setCopies(copies);
      return this;
    }

    /**
     * Says what decides which processes a job with two copies has. {@code gradwire launch} gives
     * its workers one.
     *
     * @param store the {@code HOST:PORT} of {@code gradwire serve --witness}, or {@code
     *     etcd://HOST:PORT,HOST:PORT}
     * @return this builder
     */
    public Builder optStore(String store) {
      spec.setStore(Objects.requireNonNull(store, "store"));
      return this;
    }

    /**
     * Keeps the checkpoints on a process of {@code gradwire serve --folder DIR}, so that the
     * workers need share no folder. The checkpoint folder's path then counts from DIR.
     *
     * @param address its {@code HOST:PORT}; by default empty, for this machine's own files
     * @return this builder
     */
    public Builder optFileServer(String address) {
      spec.setFileServer(Objects.requireNonNull(address, "address"));
      return this;
    }

    /**
     * Sets the host name or IP address that this worker's shard listens on.
     *
     * @param host by default, the address that faces worker 0
     * @return this builder
     */
    public Builder optBindHost(String host) {
      spec.setBind(host);
      return this;
    }

    /**
     * Serves Prometheus metrics from a worker that hosts a shard.
     *
     * @param address a {@code HOST:PORT}, to whose port the local rank is added
     * @return this builder
     */
    public Builder optMetricsAddress(String address) {
      spec.setMetrics(address);
      return this;
    }

    /**
     * With dedicated servers or two copies, sets how many workers the job needs to go on.
     *
     * @param workers 1 by default
     * @return this builder
     */
    public Builder optMinWorkers(int workers) {
      spec.setMinWorkers(workers);
      return this;
    }

    /**
     * Sums the workers' gradients.
     *
     * @param sum whether to; by default they are averaged
     * @return this builder
     */
    public Builder optSumOverWorkers(boolean sum) {
      spec.setSumOverWorkers(sum);
      return this;
    }

    /**
     * Sets how many steps a worker may be ahead of the slowest.
     *
     * @param steps 0 by default, which is synchronous, or {@link Cluster#ASYNCHRONOUS}
     * @return this builder
     */
    public Builder optStaleness(int steps) {
      spec.setStaleness(steps);
      return this;
    }

    /**
     * Exchanges only after so many steps, with DiLoCo's outer rate 0.7 and momentum 0.9.
     *
     * @param steps at least 1
     * @return this builder
     */
    public Builder optLocalSteps(int steps) {
      return optLocalSteps(steps, 0.7, 0.9);
    }

    /**
     * Exchanges only after so many steps, and applies Nesterov's method to the mean change.
     *
     * @param steps at least 1
     * @param outerRate above 0
     * @param outerMomentum at least 0. With 0 and the rate 1, the weights are simply averaged.
     * @return this builder
     */
    public Builder optLocalSteps(int steps, double outerRate, double outerMomentum) {
      spec.setLocalSteps(steps).setOuterRate(outerRate).setOuterMomentum(outerMomentum);
      return this;
    }

    /**
     * Sets the secret that every worker and server of the job has. It gives TLS by itself.
     *
     * @param token printable ASCII
     * @return this builder
     */
    public Builder optToken(String token) {
      spec.getSecurityBuilder().setToken(token);
      return this;
    }

    /**
     * Encrypts all traffic, and verifies servers.
     *
     * @param authority the PEM certificates to trust
     * @return this builder
     */
    public Builder optTls(Path authority) {
      spec.getSecurityBuilder().setAuthorityFile(authority.toString());
      return this;
    }

    /**
     * Gives this worker a certificate, for its own shard and to show to others.
     *
     * @param certificate a PEM chain
     * @param key its private key
     * @param mutual whether its shard accepts only callers that have a trusted certificate
     * @return this builder
     */
    public Builder optCertificate(Path certificate, Path key, boolean mutual) {
      spec.getSecurityBuilder()
          .setCertificateFile(certificate.toString())
          .setKeyFile(key.toString())
          .setMutual(mutual);
      return this;
    }

    /**
     * Sets the name that servers' certificates must have.
     *
     * @param name by default, the host in each one's address
     * @return this builder
     */
    public Builder optServerName(String name) {
      spec.getSecurityBuilder().setServerName(name);
      return this;
    }

    /**
     * Takes no TLS from the token, so that anyone who can read the traffic can read the model. It
     * also lets this worker's shard listen beyond loopback with no token, open to all.
     *
     * @param insecure whether to; false by default
     * @return this builder
     */
    public Builder optInsecure(boolean insecure) {
      spec.getSecurityBuilder().setInsecure(insecure);
      return this;
    }

    /**
     * Sets the longest wait for all the workers to start.
     *
     * @param timeout by default that of {@link Gradwire.Builder#optTimeout}, or else 10 minutes
     * @return this builder
     */
    public Builder optStartTimeout(Duration timeout) {
      spec.setStartTimeoutMillis(timeout.toMillis());
      return this;
    }

    /**
     * Sets the longest wait for a worker that is alive but does not step.
     *
     * @param timeout 30 minutes by default
     * @return this builder
     */
    public Builder optIdleTimeout(Duration timeout) {
      spec.setIdleTimeoutMillis(timeout.toMillis());
      return this;
    }

    /**
     * Returns the cluster.
     *
     * @return the cluster
     */
    public Cluster build() {
      return new Cluster(spec.build(), sharesMachine, devices);
    }
  }
}
