package dev.gradwire.internal.djl;

import ai.djl.Device;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.internal.NDArrayEx;
import ai.djl.nn.Block;
import ai.djl.nn.Parameter;
import ai.djl.training.ParameterStore;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.function.Function;

/**
 * Shows what a block's forward pass does, for which DJL has no hook. The block gets stand-ins for
 * its inputs, its parameters and their managers, and whatever those return is a stand-in too.
 *
 * <p>A real array that is given a stand-in takes it for another engine's, and copies it through
 * {@code toByteBuffer}. Code that casts one to the engine's class throws.
 */
public final class ArraySpy {
  private final Function<ArrayCall, Object> observer;

  /** The {@code observer} gets each call of an array's method, makes it, and returns its result. */
  public ArraySpy(Function<ArrayCall, Object> observer) {
    this.observer = observer;
  }

  public static boolean isStandIn(Object value) {
    return value instanceof Proxy && Proxy.getInvocationHandler(value) instanceof StandIn;
  }

  /** Evaluates a block. Takes and returns real arrays. */
  public NDList forward(Block block, ParameterStore store, NDList inputs) {
    ParameterStore spied =
        new ParameterStore((NDManager) wrap(store.getManager()), false) {
          @Override
          public NDArray getValue(Parameter parameter, Device device, boolean training) {
            return (NDArray) wrap(store.getValue(parameter, device, training));
          }
        };
    return (NDList) unwrap(block.forward(spied, (NDList) wrap(inputs), false));
  }

  private Object wrap(Object value) {
    return ArrayCall.map(
        value,
        each -> {
          if (each instanceof NDArray) {
            return standIn(NDArray.class, each);
          }
          return each instanceof NDManager ? standIn(NDManager.class, each) : each;
        });
  }

  private static Object unwrap(Object value) {
    return ArrayCall.map(
        value, each -> isStandIn(each) ? ((StandIn) Proxy.getInvocationHandler(each)).real : each);
  }

  private Object standIn(Class<?> type, Object real) {
    return Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, new StandIn(real));
  }

  private final class StandIn implements InvocationHandler {
    /** A manager or an array. That of an {@code NDArrayEx} is its array. */
    final Object real;

    StandIn(Object real) {
      this.real = real;
    }

    @Override
    public Object invoke(Object proxy, Method method, Object[] given) {
      Object[] arguments = given == null ? new Object[0] : (Object[]) unwrap(given);
      if (real instanceof NDManager) {
        return wrap(ArrayCall.invoke(method, real, arguments));
      } else if (method.getReturnType() == NDArrayEx.class) {
        return standIn(NDArrayEx.class, real);
      }
      return wrap(observer.apply(new ArrayCall(method, (NDArray) real, arguments)));
    }
  }
}
