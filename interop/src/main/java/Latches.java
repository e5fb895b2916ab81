import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/** Times Redisson's latch. bench/values.go has the same round. */
final class Latches {
  private static RedissonClient workers;
  private static RedissonClient waiter;

  /** Returns the nanoseconds for so many rounds, in each of which one client counts down and another waits. */
  static long time(int rounds, int count, String address) throws InterruptedException {
    if (workers == null) {
      var config = new Config().setNettyThreads(Runtime.getRuntime().availableProcessors()).setUseScriptCache(true);
      config.useSingleServer().setAddress("redis://" + address);
      workers = Redisson.create(config);
      waiter = Redisson.create(config);
    }
    long start = System.nanoTime();
    for (int round = 0; round < rounds; round++) {
      String name = UUID.randomUUID().toString();
      waiter.getCountDownLatch(name).trySetCount(count);
      List<CompletableFuture<Void>> arrivals = new ArrayList<>();
      for (int i = 0; i < count; i++) {
        arrivals.add(workers.getCountDownLatch(name).countDownAsync().toCompletableFuture());
      }
      waiter.getCountDownLatch(name).await();
      arrivals.forEach(CompletableFuture::join);
    }
    return System.nanoTime() - start;
  }
}
