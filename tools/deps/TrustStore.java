import java.io.File;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.util.List;

/** Usage: {@code TrustStore OUT PEM...}. Writes the JDK's trusted certificates plus the PEMs'. */
final class TrustStore {
  private TrustStore() {}

  public static void main(String[] args) throws IOException, GeneralSecurityException {
    // Unlike PKCS12, a JKS file can be read without its password.
    KeyStore store = KeyStore.getInstance("JKS");
    try (InputStream in =
        new FileInputStream(System.getProperty("java.home") + "/lib/security/cacerts")) {
      store.load(in, null);
    }
    for (String bundle : List.of(args).subList(1, args.length)) {
      if (!new File(bundle).isFile()) {
        continue;
      }
      try (InputStream in = new FileInputStream(bundle)) {
        for (Certificate each : CertificateFactory.getInstance("X.509").generateCertificates(in)) {
          store.setCertificateEntry("machine-" + store.size(), each);
        }
      }
    }
    try (OutputStream out = new FileOutputStream(args[0])) {
      store.store(out, new char[0]);
    }
  }
}
