import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import java.util.StringJoiner;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.FutureTask;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BiFunction;
import java.util.function.Function;
import java.util.stream.LongStream;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/**
 * Runs the Java peers for the benchmark in bench/. Each line of standard input is a request, and is answered with one
 * line of JSON. Times are in nanoseconds unless named otherwise. Any failure ends the process.
 *
 * <pre>
 * connect LOCK CLIENTS CALLERS_EACH LEASE_MS ADDRESS...
 * drive DURATION HOLD PAUSE NAME[,NAME...]...   one list of names for each caller; answers with their tallies
 * compiled                                      answers with the time that the JIT compilers have worked
 * latches ROUNDS WORKERS ADDRESS                answers with their time
 * collect                                       collects garbage
 * close
 * </pre>
 */
public final class Bench {
  /** Redisson's default. A connection carries one command at a time, so a pool needs no more than one for each caller. */
  private static final int LARGEST_POOL = 64;

  /** A name may end in a mode. bench/workload.go has the same modes and weights. */
  private static final String READING = "#read";

  private static final String ONE_PERMIT = "#permit";
  private static final int PERMIT_LIMIT = 10;
  private static final int CAPACITY = 1_000_000;

  private interface Acquire {
    boolean within(long millis) throws Exception;
  }

  private interface Release {
    void run() throws Exception;
  }

  private record Lock(Acquire acquire, Release release) {}

  /** One connection pool, as one process would have. */
  private record Client(Function<String, Lock> locks, Runnable close) {}

  private record Settings(int callers, long leaseMillis, List<String> addresses) {}

  /** A lock, and the weight of those who believe that they hold it. */
  private record Turn(Lock lock, AtomicInteger holders, int weight) {}

  private final List<Client> clients = new ArrayList<>();

  public static void main(String[] args) {
    var bench = new Bench();
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    try {
      for (String line; (line = input.readLine()) != null; ) {
        System.out.println(bench.answer(new Scanner(line)));
      }
    } catch (Throwable failure) {
      failure.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  private String answer(Scanner request) throws Exception {
    String verb = request.next();
    switch (verb) {
      case "drive" -> {
        return drive(request.nextLong(), request.nextLong(), request.nextLong(), request.tokens().toList());
      }
      case "compiled" -> {
        return Long.toString(MILLISECONDS.toNanos(ManagementFactory.getCompilationMXBean().getTotalCompilationTime()));
      }
      case "latches" -> {
        return Long.toString(Latches.time(request.nextInt(), request.nextInt(), request.next()));
      }
      case "connect" -> {
        String lock = request.next();
        int count = request.nextInt();
        var settings = new Settings(request.nextInt(), request.nextLong(), request.tokens().toList());
        for (int i = 0; i < count; i++) {
          clients.add(connect(lock, settings));
        }
      }
      case "collect" -> System.gc();
      case "close" -> {
        clients.forEach(client -> client.close().run());
        clients.clear();
      }
      default -> throw new IllegalArgumentException("unknown request " + verb);
    }
    return "true";
  }

  private static Client connect(String lock, Settings settings) throws InterruptedException {
    return switch (lock) {
      case "RLock" -> redisson(settings, (client, name) -> leased(client.getLock(name), settings));
      case "RFairLock" -> redisson(settings, (client, name) -> leased(client.getFairLock(name), settings));
      case "RReadWriteLock" -> redisson(settings, (client, turn) -> {
        var both = client.getReadWriteLock(name(turn));
        return leased(turn.endsWith(READING) ? both.readLock() : both.writeLock(), settings);
      });
      case "RPermitExpirableSemaphore" -> redisson(settings, (client, turn) -> {
        var semaphore = client.getPermitExpirableSemaphore(name(turn));
        semaphore.trySetPermits(PERMIT_LIMIT);
        var permit = new String[1];
        return new Lock(
            millis -> (permit[0] = semaphore.tryAcquire(millis, settings.leaseMillis(), MILLISECONDS)) != null,
            () -> semaphore.release(permit[0]));
      });
      case "InterProcessMutex" -> curator(settings);
      default -> throw new IllegalArgumentException("unknown lock " + lock);
    };
  }

  private static String name(String turn) {
    return turn.split("#")[0];
  }

  private static int weight(String turn) {
    return turn.endsWith(READING) ? 1 : turn.endsWith(ONE_PERMIT) ? CAPACITY / PERMIT_LIMIT : CAPACITY;
  }

  /** The lease is fixed, which spares Redisson its watchdog. */
  private static Lock leased(RLock lock, Settings settings) {
    return new Lock(millis -> lock.tryLock(millis, settings.leaseMillis(), MILLISECONDS), lock::unlock);
  }

  private static Client redisson(Settings settings, BiFunction<RedissonClient, String, Lock> kind) {
    int pool = Math.min(settings.callers(), LARGEST_POOL);
    var config = new Config().setNettyThreads(Runtime.getRuntime().availableProcessors()).setUseScriptCache(true);
    config.useSingleServer()
        .setAddress("redis://" + settings.addresses().get(0))
        .setConnectionPoolSize(pool)
        .setConnectionMinimumIdleSize(pool)
        .setSubscriptionsPerConnection(Math.max(settings.callers(), LARGEST_POOL));
    RedissonClient redisson = Redisson.create(config);
    return new Client(
        turn -> kind.apply(redisson, turn),
        () -> redisson.shutdown(100, 5000, MILLISECONDS)); // with no quiet period, Netty logs errors
  }

  private static Client curator(Settings settings) throws InterruptedException {
    var curator = CuratorLibrary.connect(String.join(",", settings.addresses()), settings.leaseMillis());
    return new Client(
        name -> {
          var mutex = new InterProcessMutex(curator, "/bench/" + name);
          return new Lock(millis -> mutex.acquire(millis, MILLISECONDS), mutex::release);
        },
        curator::close);
  }

  /** The clock starts when every caller's thread is running. */
  private String drive(long duration, long hold, long pause, List<String> namesByCaller) throws Exception {
    Map<String, AtomicInteger> holders = new HashMap<>();
    var end = new AtomicLong();
    var start = new CyclicBarrier(namesByCaller.size(), () -> end.set(System.nanoTime() + duration));
    List<FutureTask<Caller>> running = new ArrayList<>();
    for (String names : namesByCaller) {
      Client client = clients.get(running.size() % clients.size());
      List<Turn> turns = new ArrayList<>();
      for (String turn : names.split(",")) {
        turns.add(new Turn(client.locks().apply(turn), holders.computeIfAbsent(name(turn), n -> new AtomicInteger()), weight(turn)));
      }
      var task = new FutureTask<>(() -> {
        var caller = new Caller(turns, hold, pause);
        start.await();
        caller.cycleUntil(end.get());
        return caller;
      });
      running.add(task);
      new Thread(task).start();
    }
    var tallies = new StringJoiner(",", "[", "]");
    for (FutureTask<Caller> task : running) {
      tallies.add(task.get().tally());
    }
    return tallies.toString();
  }

  /** One thread that cycles. bench/gofleet.go has the same cycle: change both or neither. */
  private static final class Caller {
    private final List<Turn> turns;
    private final long hold;
    private final long pause;
    private final LongStream.Builder waits = LongStream.builder();
    private int cycles;
    private int overlaps;

    Caller(List<Turn> turns, long hold, long pause) {
      this.turns = turns;
      this.hold = hold;
      this.pause = pause;
    }

    void cycleUntil(long end) throws Exception {
      for (long asked = System.nanoTime(); end - asked > 0; asked = System.nanoTime()) {
        cycle(turns.get(cycles % turns.size()), asked, end);
      }
    }

    private void cycle(Turn turn, long asked, long end) throws Exception {
      boolean held = false;
      long answered = asked;
      while (!held && end - answered > 0) { // a timeout in whole milliseconds can come early
        held = turn.lock().acquire().within(NANOSECONDS.toMillis(end - answered) + 1);
        answered = System.nanoTime();
      }
      if (end - answered <= 0) { // a wait that is pending at the end counts, and a late grant goes unused
        waits.add(end - asked);
        if (held) {
          turn.lock().release().run();
        }
        return;
      }
      if (turn.holders().addAndGet(turn.weight()) > CAPACITY) {
        overlaps++;
      }
      spin(answered, hold);
      turn.holders().addAndGet(-turn.weight());
      turn.lock().release().run();
      cycles++;
      waits.add(answered - asked);
      sleep(pause / 2 + (long) (pause * ThreadLocalRandom.current().nextDouble()));
    }

    String tally() {
      return "{\"Cycles\":" + cycles + ",\"Overlaps\":" + overlaps + ",\"Waits\":" + Arrays.toString(waits.build().toArray()) + "}";
    }
  }

  private static void spin(long start, long duration) {
    while (duration > 0 && System.nanoTime() - start < duration) {}
  }

  /** Thread.sleep would round to milliseconds. */
  private static void sleep(long duration) {
    long end = System.nanoTime() + duration;
    for (long left = duration; left > 0; left = end - System.nanoTime()) {
      LockSupport.parkNanos(left);
    }
  }
}
