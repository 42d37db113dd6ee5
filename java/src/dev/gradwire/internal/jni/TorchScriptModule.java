package dev.gradwire.internal.jni;

import ai.djl.ndarray.NDManager;
import ai.djl.pytorch.engine.PtSymbolBlock;

/** A TorchScript module within a block. Its buffers can be reached only natively. */
public final class TorchScriptModule {
  /** What the block puts before the names of the module's parameters. */
  public final String prefix;

  public final PtSymbolBlock block;

  /** Null if the module had been closed when it was found. */
  public final NDManager manager;

  public TorchScriptModule(String prefix, PtSymbolBlock block, NDManager manager) {
    this.prefix = prefix;
    this.block = block;
    this.manager = manager;
  }
}
