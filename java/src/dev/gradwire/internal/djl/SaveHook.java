package dev.gradwire.internal.djl;

import ai.djl.BaseModel;
import ai.djl.Model;
import ai.djl.nn.Block;
import java.io.DataOutputStream;
import java.io.IOException;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.util.Deque;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedDeque;

/**
 * Lets a trainer write its model's parameters in {@code Model.save}, of which DJL tells nobody.
 *
 * <p>This takes the place of the model's properties. To list those is the last thing that {@code
 * save} does before it calls the block, and for that one call the model is given a stand-in.
 */
@SuppressWarnings("serial")
public final class SaveHook extends ConcurrentHashMap<String, String> {
  private final BaseModel model;
  private final Deque<Writer> writers = new ConcurrentLinkedDeque<>();

  private SaveHook(BaseModel model) {
    super(model.getProperties());
    this.model = model;
  }

  /** Has {@code writer} save the model, until the result is closed or another is added. */
  public static AutoCloseable add(Model model, Writer writer) {
    if (!(model instanceof BaseModel)) {
      return () -> {};
    }
    SaveHook hook;
    synchronized (model) {
      if (!(model.getProperties() instanceof SaveHook)) {
        new PrivateField(BaseModel.class, "properties").set(model, new SaveHook((BaseModel) model));
      }
      hook = (SaveHook) model.getProperties();
    }
    hook.writers.addFirst(writer);
    return () -> hook.writers.remove(writer);
  }

  @Override
  public Set<Map.Entry<String, String>> entrySet() {
    Writer writer = writers.peekFirst();
    if (writer != null && isCalledBySave()) {
      standIn(model.getBlock(), writer);
    }
    return super.entrySet();
  }

  private static boolean isCalledBySave() {
    return StackWalker.getInstance()
        .walk(frames -> frames.dropWhile(each -> isIn(each, SaveHook.class)).findFirst())
        .filter(caller -> isIn(caller, BaseModel.class) && caller.getMethodName().equals("save"))
        .isPresent();
  }

  private static boolean isIn(StackWalker.StackFrame frame, Class<?> type) {
    return frame.getClassName().equals(type.getName());
  }

  private void standIn(Block block, Writer writer) {
    PrivateField field = new PrivateField(BaseModel.class, "block");
    field.set(
        model,
        Proxy.newProxyInstance(
            Block.class.getClassLoader(),
            new Class<?>[] {Block.class},
            (proxy, method, arguments) -> {
              if (method.getName().equals("saveParameters")) {
                field.set(model, block);
                writer.write(block, (DataOutputStream) arguments[0]);
                return null;
              }
              try {
                return method.invoke(block, arguments);
              } catch (InvocationTargetException e) {
                throw e.getCause();
              }
            }));
  }

  /** What is done in place of {@link Block#saveParameters}. */
  public interface Writer {
    void write(Block block, DataOutputStream out) throws IOException;
  }
}
