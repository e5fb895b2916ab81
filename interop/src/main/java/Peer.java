import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/**
 * Takes locks as standard input tells it. Usage: Peer LIBRARY LEASE_MS URL.
 *
 * <p>A request is "ACTOR VERB KIND NAME [ARGUMENT...]", split by tabs. Each actor is a thread. The answer is "ACTOR ok
 * NUMBER" or "ACTOR error TEXT". The process ends with its input.
 *
 * <pre>
 * lock               waits; answers with the time of the grant
 * try                answers 1 or 0
 * fence              answers with the fence of the actor's last grant
 * unlock             answers with the time just before the release
 * count FILE ROUNDS  adds one to the number in the file, under the lock, that many times
 * </pre>
 *
 * Times are microseconds since 1970.
 */
public final class Peer {
  /** One actor's use of one lock. */
  interface Lock {
    void lock() throws Exception;

    boolean tryLock() throws Exception;

    void unlock() throws Exception;

    default long fence() {
      throw new UnsupportedOperationException("this kind of lock has no fence");
    }
  }

  /** A library of locks, connected to its store. */
  interface Library {
    Lock open(String kind, String name);
  }

  private record Actor(ExecutorService thread, Map<String, Lock> locks) {}

  public static void main(String[] args) throws Exception {
    Library library = switch (args[0]) {
      case "redisson" -> new RedissonLibrary(Long.parseLong(args[1]), args[2]);
      case "curator" -> new CuratorLibrary(Long.parseLong(args[1]), args[2]);
      default -> throw new IllegalArgumentException("unknown library " + args[0]);
    };
    var actors = new HashMap<String, Actor>();
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = input.readLine()) != null; ) {
      String[] request = line.split("\t");
      Actor actor = actors.computeIfAbsent(request[0], id -> new Actor(Executors.newSingleThreadExecutor(), new HashMap<>()));
      actor.thread.execute(() -> System.out.println(request[0] + "\t" + answer(library, actor, request)));
    }
    Runtime.getRuntime().halt(0);
  }

  private static String answer(Library library, Actor actor, String[] request) {
    try {
      Lock lock = actor.locks.computeIfAbsent(request[2] + "\t" + request[3], key -> library.open(request[2], request[3]));
      return "ok\t" + perform(lock, request);
    } catch (Exception e) {
      return "error\t" + e.toString().replace('\n', ' ');
    }
  }

  private static long perform(Lock lock, String[] request) throws Exception {
    return switch (request[1]) {
      case "lock" -> {
        lock.lock();
        yield now();
      }
      case "try" -> lock.tryLock() ? 1 : 0;
      case "fence" -> lock.fence();
      case "unlock" -> {
        long before = now();
        lock.unlock();
        yield before;
      }
      case "count" -> count(lock, Path.of(request[4]), Integer.parseInt(request[5]));
      default -> throw new IllegalArgumentException("unknown verb " + request[1]);
    };
  }

  private static long count(Lock lock, Path file, int rounds) throws Exception {
    for (int i = 0; i < rounds; i++) {
      lock.lock();
      long seen = Long.parseLong(Files.readString(file));
      Thread.sleep(1);
      Files.writeString(file, Long.toString(seen + 1));
      lock.unlock();
      Thread.sleep(2);
    }
    return rounds;
  }

  private static long now() {
    return ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
  }
}
