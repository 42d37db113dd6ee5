package dev.gradwire.testing;

import ai.djl.engine.Engine;
import ai.djl.engine.StandardCapabilities;
import ai.djl.pytorch.jni.JniUtils;
import ai.djl.util.cuda.CudaUtils;
import java.lang.reflect.Field;

/** Makes DJL count GPUs that are not there. It can then choose among them, but not use them. */
public final class FakeGpus {
  private FakeGpus() {}

  /** Lasts until the JVM ends. */
  public static void install(int count) throws ReflectiveOperationException {
    // Models stay on the CPU, since DJL remembers this.
    Engine.getInstance().defaultDevice();
    JniUtils.getFeatures().add(StandardCapabilities.CUDA);
    Field answer = CudaUtils.class.getDeclaredField("gpuInfo");
    answer.setAccessible(true);
    answer.set(null, new String[] {Integer.toString(count)});
    System.setProperty("ai.djl.util.cuda.fork", "true");
  }
}
