/**
 * A native parameter server for Deep Java Library.
 *
 * <p>Add {@link dev.gradwire.Gradwire#listener()} to a training configuration, or use {@link
 * dev.gradwire.NativeParameterServer} wherever a {@code ParameterServer} is passed.
 */
package dev.gradwire;
