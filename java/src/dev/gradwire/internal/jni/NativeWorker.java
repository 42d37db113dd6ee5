package dev.gradwire.internal.jni;

import dev.gradwire.proto.OptimizerSpec;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;

/** An optimizer's state in the core, and the ids by which the core knows DJL's parameters. */
public final class NativeWorker extends NativeHandle {
  private final Map<String, Integer> ids = new HashMap<>();
  private final Set<String> names = new HashSet<>();

  /** False if it is known to hold no memory worth collecting. */
  public final boolean keepsState;

  public NativeWorker(OptimizerSpec spec) {
    super(Native.createWorker(spec.toByteArray()), Native::destroyWorker);
    keepsState = !spec.hasSgd() || spec.getSgd().getMomentum() != 0;
  }

  public boolean hasStateOf(Update update) {
    return Native.hasState(handle(), idOf(update));
  }

  public boolean needsStateOf(Update update) {
    return Native.needsState(handle(), idOf(update));
  }

  public int idOf(Update update) {
    if (update.worker != this) {
      update.workerId = lookUp(update);
      update.worker = this;
    }
    return update.workerId;
  }

  private int lookUp(Update update) {
    Integer id = ids.get(update.id);
    if (id == null) {
      // A layer that is swapped in takes the name of the one that it replaces.
      String name = update.name;
      for (int repeat = 2; !names.add(name); repeat++) {
        name = update.name + '#' + repeat;
      }
      id = Native.declare(handle(), Native.utf8(name));
      ids.put(update.id, id);
    }
    return id;
  }
}
