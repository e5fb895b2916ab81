import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.net.URI;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.retry.RetryNTimes;

/** Curator's locks, on zk://HOST:PORT/ROOT. */
final class CuratorLibrary implements Peer.Library {
  private final CuratorFramework client;
  private final String root;

  /** A thread can downgrade only through the object that gave it the write lock. */
  private final Map<String, InterProcessReadWriteLock> readWriteLocks = new ConcurrentHashMap<>();

  CuratorLibrary(long leaseMillis, String url) throws InterruptedException {
    URI uri = URI.create(url);
    client = connect(uri.getAuthority(), leaseMillis);
    root = uri.getPath();
  }

  static CuratorFramework connect(String addresses, long leaseMillis) throws InterruptedException {
    var client = CuratorFrameworkFactory.newClient(addresses, (int) leaseMillis, (int) leaseMillis, new RetryNTimes(3, 100));
    client.start();
    if (!client.blockUntilConnected(30, SECONDS)) {
      throw new IllegalStateException("no ZooKeeper at " + addresses);
    }
    return client;
  }

  @Override
  public Peer.Lock open(String kind, String name) {
    String path = root + "/" + name;
    return new Mutex(switch (kind) {
      case "mutex" -> new InterProcessMutex(client, path);
      case "read" -> readWriteLock(path).readLock();
      case "write" -> readWriteLock(path).writeLock();
      default -> throw new IllegalArgumentException("unknown kind " + kind);
    });
  }

  private InterProcessReadWriteLock readWriteLock(String path) {
    return readWriteLocks.computeIfAbsent(path, p -> new InterProcessReadWriteLock(client, p));
  }

  private record Mutex(InterProcessMutex mutex) implements Peer.Lock {
    @Override
    public void lock() throws Exception {
      mutex.acquire();
    }

    @Override
    public boolean tryLock() throws Exception {
      return mutex.acquire(0, MILLISECONDS);
    }

    @Override
    public void unlock() throws Exception {
      mutex.release();
    }
  }
}
