package dev.gradwire.tests;

import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;

/** A TCP relay to a loopback port, which can be slow, or drop everything as a cut cable does. */
final class Relay implements AutoCloseable {
  private static final int BUFFER = 16_384;

  volatile boolean cut;
  volatile long bytesUpPerSecond = Long.MAX_VALUE;
  volatile long bytesDownPerSecond = Long.MAX_VALUE;
  volatile Consumer<ByteBuffer> tap = bytes -> {};
  final AtomicLong bytesUp = new AtomicLong();

  private final ServerSocket listener = new ServerSocket();
  private final List<AtomicBoolean> silenced = new CopyOnWriteArrayList<>();

  Relay(String target) throws IOException {
    InetAddress loopback = InetAddress.getLoopbackAddress();
    int port = Integer.parseInt(target.substring(target.indexOf(':') + 1));
    listener.bind(new InetSocketAddress(loopback, 0));
    inBackground(
        () -> {
          while (!listener.isClosed()) {
            Socket near = listener.accept();
            Socket far = new Socket(loopback, port);
            AtomicBoolean silent = new AtomicBoolean();
            silenced.add(silent);
            inBackground(() -> copy(near, far, true, silent));
            inBackground(() -> copy(far, near, false, silent));
          }
        });
  }

  String address() {
    return "127.0.0.1:" + listener.getLocalPort();
  }

  /** Drops all on the connections that are open, as a NAT that has forgotten them does. */
  void forgetConnections() {
    silenced.forEach(each -> each.set(true));
  }

  @Override
  public void close() throws IOException {
    listener.close();
  }

  private void copy(Socket from, Socket to, boolean up, AtomicBoolean silent)
      throws IOException, InterruptedException {
    byte[] bytes = new byte[BUFFER];
    try (from;
        to) {
      to.setTcpNoDelay(true);
      for (int size; (size = from.getInputStream().read(bytes)) > 0; ) {
        while ((cut || silent.get()) && !listener.isClosed()) {
          Thread.sleep(100);
        }
        Thread.sleep(1000L * size / (up ? bytesUpPerSecond : bytesDownPerSecond));
        bytesUp.addAndGet(up ? size : 0);
        tap.accept(ByteBuffer.wrap(bytes, 0, size));
        to.getOutputStream().write(bytes, 0, size);
      }
    }
  }

  private static void inBackground(Task task) {
    Thread thread =
        new Thread(
            () -> {
              try {
                task.run();
              } catch (IOException | InterruptedException e) {
                // One end has closed, which ends this task.
              }
            });
    thread.setDaemon(true);
    thread.start();
  }

  private interface Task {
    void run() throws IOException, InterruptedException;
  }
}
