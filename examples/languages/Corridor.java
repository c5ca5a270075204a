// Learns to walk from cell 0 to cell 4. Run: java Corridor.java
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.util.List;
import java.util.UUID;
import java.util.regex.Pattern;

public class Corridor {
    static final String AGENT =
        System.getenv().getOrDefault("TABQ_URL", "http://127.0.0.1:8700") + "/v1/agents/corridor:java";
    static final List<Integer> RETRY_STATUSES = List.of(408, 502, 503, 504);
    static final HttpClient HTTP = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();

    static String sendRequest(String method, String path, String body) throws IOException, InterruptedException {
        var request = HttpRequest.newBuilder(URI.create(AGENT + path))
            .method(method, HttpRequest.BodyPublishers.ofString(body))
            .header("Authorization", "Bearer " + System.getenv().getOrDefault("TABQ_TOKEN", ""))
            .header("Idempotency-Key", UUID.randomUUID().toString()) // one for every attempt, so a step is learned once
            .timeout(Duration.ofSeconds(10))
            .build();
        for (int attempt = 1; ; attempt++) {
            try {
                var response = HTTP.send(request, HttpResponse.BodyHandlers.ofString());
                if (RETRY_STATUSES.contains(response.statusCode())) throw new IOException(response.body());
                if (response.statusCode() >= 300) throw new IllegalArgumentException(response.body());
                return response.body();
            } catch (IOException error) {
                if (attempt == 10) throw error;
                Thread.sleep(200 * attempt);
            }
        }
    }

    /** A text field, or null. The JDK has no JSON parser; use Jackson or Gson for anything more. */
    static String getField(String json, String name) {
        var found = Pattern.compile("\"" + name + "\":\\s*\"(\\w+)\"").matcher(json);
        return found.find() ? found.group(1) : null;
    }

    static List<Boolean> getMask(int cell) {
        return List.of(cell > 0, true);
    }

    public static void main(String[] arguments) throws IOException, InterruptedException {
        sendRequest("PUT", "", """
            {"actions": ["left", "right"], "alpha": 1, "epsilon": 0.1, "gamma": 0.9}""");
        int steps = 0;
        for (int episode = 0; episode < 20; episode++) {
            int cell = 0;
            String action = getField(sendRequest("POST", "/act", """
                {"state": %s, "mask": %s}""".formatted(cell, getMask(cell))), "action");
            for (int moves = 1; action != null; moves++, steps++) {
                int next = action.equals("right") ? cell + 1 : cell - 1;
                // %s keeps every digit. %f would round, and write a decimal comma in many locales.
                String reply = sendRequest("POST", "/step", """
                    {"state": %s, "action": "%s", "reward": %s, "next_state": %s,
                     "next_mask": %s, "terminated": %s, "truncated": %s}"""
                    .formatted(cell, action, -0.03125, next, getMask(next), next == 4, moves == 10));
                cell = next;
                action = getField(reply, "next_action");
            }
        }
        System.out.println("Learned from " + steps + " steps.");
    }
}
