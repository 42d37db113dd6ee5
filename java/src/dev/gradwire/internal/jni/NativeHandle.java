package dev.gradwire.internal.jni;

import java.lang.ref.Cleaner;
import java.util.function.LongConsumer;

/**
 * Owns a native object, until it is closed or collected: DJL never closes a parameter server.
 * Callers make one call at a time, and keep this reachable until a native call returns.
 */
public class NativeHandle implements AutoCloseable {
  /** Its thread is a daemon. */
  private static final Cleaner CLEANER = Cleaner.create();

  private final long handle;
  private final Cleaner.Cleanable destroy;
  private boolean closed;

  @SuppressWarnings("this-escape") // The cleaner keeps only a phantom reference.
  public NativeHandle(long handle, LongConsumer destroyer) {
    this.handle = handle;
    destroy = CLEANER.register(this, () -> destroyer.accept(handle));
  }

  public final long handle() {
    if (closed) {
      throw new IllegalStateException("this Gradwire object has been closed");
    }
    return handle;
  }

  /** Closes this once {@code owner}, which it must not refer to, has been collected. */
  public final void closeWith(Object owner) {
    CLEANER.register(owner, this::close);
  }

  public final boolean isOpen() {
    return !closed;
  }

  @Override
  public final synchronized void close() {
    closed = true;
    destroy.clean();
  }
}
