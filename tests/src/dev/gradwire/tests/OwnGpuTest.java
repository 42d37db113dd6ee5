package dev.gradwire.tests;

import static dev.gradwire.testing.Checks.assertContains;

import ai.djl.Device;
import ai.djl.training.Trainer;
import dev.gradwire.Cluster;
import dev.gradwire.Gradwire;
import dev.gradwire.testing.Child;
import dev.gradwire.testing.Digits;
import dev.gradwire.testing.FakeGpus;
import java.util.Arrays;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Which GPUs a worker's trainer takes, on a machine that pretends to have three. */
class OwnGpuTest {
  @Test
  void eachWorkerOfAMachineTakesItsOwnUnlessTheProgramChooses() throws Exception {
    String output = Child.run(Processes.launch(Child.java(Program.class), "-n", 2));
    for (int rank = 0; rank < 2; rank++) {
      assertContains(output, String.format("[%d] by default [gpu(%<d)], model gpu(%<d)\n", rank));
      assertContains(output, "[" + rank + "] as configured [gpu(2), gpu(0)]\n");
      assertContains(output, "[" + rank + "] as the cluster says [gpu(1), gpu(2)]\n");
    }
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = ';',
      value = {
        "RANK=1 WORLD_SIZE=2; [gpu(0), gpu(1), gpu(2)]",
        "RANK=1 WORLD_SIZE=2 LOCAL_RANK=0 LOCAL_WORLD_SIZE=1; [gpu(0), gpu(1), gpu(2)]",
        "RANK=4 WORLD_SIZE=8 LOCAL_RANK=4; [gpu(1)]",
        "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2; [gpu(0)]",
        "SLURM_PROCID=1 SLURM_NTASKS=2 SLURM_TASKS_PER_NODE=1(x2); [gpu(0), gpu(1), gpu(2)]",
        "SLURM_PROCID=2 SLURM_NTASKS=6 SLURM_TASKS_PER_NODE=3(x2) SLURM_LOCALID=2; [gpu(2)]"
      })
  void onlyAWorkerThatHasItsMachineToItselfTakesAll(String variables, String devices)
      throws Exception {
    ProcessBuilder command = Child.java(Program.class);
    for (String each : (variables + " MASTER_ADDR=127.0.0.1").split(" ")) {
      command.environment().put(each.split("=")[0], each.split("=")[1]);
    }
    assertContains(Child.run(command), "by default " + devices);
  }

  /** Its trainers are never initialized, so it joins no job and touches no GPU. */
  static final class Program {
    private Program() {}

    public static void main(String[] args) throws ReflectiveOperationException {
      Cluster cluster = Cluster.fromEnvironment();
      FakeGpus.install(3);
      System.out.println("by default " + devices(cluster, null) + ", model " + cluster.getDevice());
      System.out.println(
          "as configured " + devices(cluster, new Device[] {Device.gpu(2), Device.gpu(0)}));
      Cluster chosen = cluster.toBuilder().optDevices(Device.gpu(1), Device.gpu(2)).build();
      System.out.println("as the cluster says " + devices(chosen, null));
    }

    private static String devices(Cluster cluster, Device[] configured) {
      Gradwire gradwire = Gradwire.builder().optCluster(cluster).build();
      try (Digits digits = Digits.mlp();
          Trainer trainer =
              digits.model.newTrainer(Digits.config(gradwire).optDevices(configured))) {
        return Arrays.toString(trainer.getDevices());
      }
    }
  }
}
