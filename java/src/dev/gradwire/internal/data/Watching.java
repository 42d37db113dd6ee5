package dev.gradwire.internal.data;

import java.util.Iterator;
import java.util.function.Consumer;

/** An iterator that shows each element to an observer before returning it. */
final class Watching<T> implements Iterator<T> {
  private final Iterator<T> elements;
  private final Consumer<T> observer;
  private final Runnable atEnd;

  Watching(Iterator<T> elements, Consumer<T> observer) {
    this(elements, observer, () -> {});
  }

  Watching(Iterator<T> elements, Consumer<T> observer, Runnable atEnd) {
    this.atEnd = atEnd;
    this.elements = elements;
    this.observer = observer;
  }

  @Override
  public boolean hasNext() {
    boolean more = elements.hasNext();
    if (!more) {
      atEnd.run();
    }
    return more;
  }

  @Override
  public T next() {
    T element = elements.next();
    observer.accept(element);
    return element;
  }
}
