package dev.gradwire;

import ai.djl.ndarray.NDManager;
import ai.djl.nn.Block;
import ai.djl.pytorch.engine.PtSymbolBlock;
import ai.djl.util.Pair;
import java.util.ArrayList;
import java.util.List;

/** A TorchScript module within a block. Its buffers can be reached only natively. */
final class TorchScriptModule {
  /** What the block puts before the names of the module's parameters. */
  final String prefix;

  private final PtSymbolBlock block;
  private final NDManager manager;

  private TorchScriptModule(String prefix, PtSymbolBlock block) {
    this.prefix = prefix;
    this.block = block;
    manager = new PrivateField(PtSymbolBlock.class, "manager").get(block, NDManager.class);
  }

  static List<TorchScriptModule> findAll(Block root) {
    List<TorchScriptModule> found = new ArrayList<>();
    find("", root, found);
    return found;
  }

  private static void find(String prefix, Block block, List<TorchScriptModule> found) {
    if (block instanceof PtSymbolBlock && found.stream().noneMatch(each -> each.block == block)) {
      found.add(new TorchScriptModule(prefix, (PtSymbolBlock) block));
    }
    for (Pair<String, Block> child : block.getChildren()) {
      find(prefix + child.getKey() + '_', child.getValue(), found);
    }
  }

  void checkOpen(CloseWatch watch) {
    if (manager == null || !watch.holdsOpen(manager)) {
      throw new IllegalStateException("a TorchScript model in this block has been closed");
    }
  }

  long handle() {
    return block.getHandle();
  }
}
