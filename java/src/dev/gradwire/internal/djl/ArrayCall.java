package dev.gradwire.internal.djl;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.internal.NDArrayEx;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.UndeclaredThrowableException;
import java.util.Arrays;
import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.Map;
import java.util.Set;
import java.util.function.UnaryOperator;

/** A call of an array's method that {@link ArraySpy} has caught. It holds only real arrays. */
public final class ArrayCall {
  private final Method method;
  private final NDArray receiver;
  private final Object[] arguments;

  ArrayCall(Method method, NDArray receiver, Object[] arguments) {
    this.method = method;
    this.receiver = receiver;
    this.arguments = arguments;
  }

  /** Returns the method's name, in {@code NDArray} or {@code NDArrayEx}. */
  public String name() {
    return method.getName();
  }

  public boolean returnsArrays() {
    return method.getReturnType() == NDArray.class || method.getReturnType() == NDList.class;
  }

  /** Returns the receiver and then the arrays among the arguments, each once. */
  public NDList arrays() {
    NDList all = new NDList();
    Set<Object> seen = Collections.newSetFromMap(new IdentityHashMap<>());
    map(
        new Object[] {receiver, arguments},
        each -> {
          if (each instanceof NDArray && seen.add(each)) {
            all.add((NDArray) each);
          }
          return each;
        });
    return all;
  }

  public Object argument(int index) {
    return arguments[index];
  }

  public ArrayCall withArgument(int index, Object value) {
    Object[] others = arguments.clone();
    others[index] = value;
    return new ArrayCall(method, receiver, others);
  }

  /** Returns the same call with these in the places of {@link #arrays}. */
  public ArrayCall withArrays(NDList others) {
    Map<Object, Object> places = new IdentityHashMap<>();
    arrays().forEach(each -> places.put(each, others.get(places.size())));
    return new ArrayCall(
        method, others.head(), (Object[]) map(arguments, each -> places.getOrDefault(each, each)));
  }

  /** Makes the call, and returns its result. */
  public Object run() {
    boolean internal = method.getDeclaringClass() == NDArrayEx.class;
    return invoke(method, internal ? receiver.getNDArrayInternal() : receiver, arguments);
  }

  /** Returns the result of a call that {@link #returnsArrays}, as a list. */
  public static NDList listOf(Object result) {
    return result instanceof NDList ? (NDList) result : new NDList((NDArray) result);
  }

  /** Applies {@code change} to a value or, in a copy, to what an NDList or a Java array holds. */
  static Object map(Object value, UnaryOperator<Object> change) {
    if (value instanceof NDList) {
      NDList list = new NDList((NDList) value);
      list.replaceAll(each -> (NDArray) change.apply(each));
      return list;
    } else if (value instanceof Object[]) {
      Object[] array = ((Object[]) value).clone();
      Arrays.setAll(array, i -> map(array[i], change));
      return array;
    }
    return change.apply(value);
  }

  static Object invoke(Method method, Object target, Object[] arguments) {
    try {
      return method.invoke(target, arguments);
    } catch (InvocationTargetException e) {
      if (e.getCause() instanceof Error) {
        throw (Error) e.getCause();
      }
      throw e.getCause() instanceof RuntimeException
          ? (RuntimeException) e.getCause()
          : new UndeclaredThrowableException(e.getCause());
    } catch (IllegalAccessException e) {
      throw new IllegalStateException("the methods of an interface are public", e);
    }
  }
}
