package dev.gradwire.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;

import dev.gradwire.testing.Child;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** What a relay between a worker and its server can read, when they have a token and no files. */
class SecrecyTest {
  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void tokenAndWeightsShowOnlyIfTheJobIsInsecure(boolean insecure) throws Exception {
    try (Processes job = new Processes()) {
      if (insecure) {
        job.environment.put("GRADWIRE_INSECURE", "true");
      }
      job.serve(0);
      try (Relay relay = new Relay(job.servers.get(0))) {
        StringBuffer seen = new StringBuffer();
        relay.tap = bytes -> seen.append(StandardCharsets.ISO_8859_1.decode(bytes));
        job.servers.set(0, relay.address());
        String output = job.work(0, 1, Child.java(ClusterWorker.class, "whole")).finish();

        ByteBuffer weights = ByteBuffer.allocate(16).order(ByteOrder.LITTLE_ENDIAN);
        Arrays.stream(output.split("weights \\[")[1].split(", "))
            .limit(4)
            .forEach(each -> weights.putFloat(Float.parseFloat(each)));
        assertEquals(insecure, seen.indexOf(Processes.TOKEN) >= 0);
        assertEquals(
            insecure, seen.indexOf(new String(weights.array(), StandardCharsets.ISO_8859_1)) >= 0);
      }
    }
  }
}
