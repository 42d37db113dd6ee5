package dev.gradwire;

import java.util.Iterator;
import java.util.function.ObjLongConsumer;

/** An iterator that shows each element, with its index, to an observer before returning it. */
final class Watching<T> implements Iterator<T> {
  private final Iterator<T> elements;
  private final ObjLongConsumer<T> observer;
  private final Runnable atEnd;
  private long index;

  Watching(Iterator<T> elements, ObjLongConsumer<T> observer) {
    this(elements, observer, () -> {});
  }

  Watching(Iterator<T> elements, ObjLongConsumer<T> observer, Runnable atEnd) {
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
    observer.accept(element, index++);
    return element;
  }
}
