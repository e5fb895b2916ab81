import org.redisson.Redisson;
import org.redisson.api.RFencedLock;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/** Redisson's locks, on redis://HOST:PORT or redis+cluster://HOST:PORT,... */
final class RedissonLibrary implements Peer.Library {
  private static final String CLUSTER = "redis+cluster://";

  private final RedissonClient client;

  RedissonLibrary(long leaseMillis, String url) {
    Config config = new Config().setThreads(2).setNettyThreads(2).setLockWatchdogTimeout(leaseMillis);
    if (url.startsWith(CLUSTER)) {
      var servers = config.useClusterServers().setMasterConnectionMinimumIdleSize(1).setSlaveConnectionMinimumIdleSize(1);
      for (String address : url.substring(CLUSTER.length()).split(",")) {
        servers.addNodeAddress("redis://" + address);
      }
    } else {
      config.useSingleServer().setAddress(url).setConnectionMinimumIdleSize(2);
    }
    client = Redisson.create(config);
  }

  @Override
  public Peer.Lock open(String kind, String name) {
    return switch (kind) {
      case "mutex" -> new Plain(client.getLock(name));
      case "fenced" -> new Fenced(client.getFencedLock(name));
      case "read" -> new Plain(client.getReadWriteLock(name).readLock());
      case "write" -> new Plain(client.getReadWriteLock(name).writeLock());
      default -> throw new IllegalArgumentException("unknown kind " + kind);
    };
  }

  private static class Plain implements Peer.Lock {
    private final RLock lock;

    Plain(RLock lock) {
      this.lock = lock;
    }

    @Override
    public void lock() {
      lock.lock();
    }

    @Override
    public boolean tryLock() {
      return lock.tryLock();
    }

    @Override
    public void unlock() {
      lock.unlock();
    }
  }

  private static final class Fenced extends Plain {
    private final RFencedLock lock;
    private long token;

    Fenced(RFencedLock lock) {
      super(lock);
      this.lock = lock;
    }

    @Override
    public void lock() {
      token = lock.lockAndGetToken();
    }

    @Override
    public long fence() {
      return token;
    }
  }
}
