// Learns to walk from cell 0 to cell 4.
// Run: mcs -r:System.Net.Http -r:System.Runtime.Serialization Corridor.cs && mono Corridor.exe
using System;
using System.IO;
using System.Net.Http;
using System.Runtime.Serialization.Json;
using System.Threading.Tasks;

// One class for each body, with only the fields that it means to send: an unset `epsilon` would go out as 0.
public class Settings { public string[] actions; public double alpha, epsilon, gamma; }
public class Act { public int state; public bool[] mask; }
public class Step
{
    public int state, next_state;
    public string action;
    public double reward;
    public bool[] next_mask;
    public bool terminated, truncated;
}
public class Reply { public string action, next_action; }

public static class Corridor
{
    static readonly string Agent =
        (Environment.GetEnvironmentVariable("TABQ_URL") ?? "http://127.0.0.1:8700") + "/v1/agents/corridor:csharp";
    static readonly int[] RetryStatuses = { 408, 502, 503, 504 };
    static readonly HttpClient Http = new HttpClient { Timeout = TimeSpan.FromSeconds(10) };

    static async Task<Reply> SendRequest(HttpMethod method, string path, object fields)
    {
        var body = new MemoryStream();
        new DataContractJsonSerializer(fields.GetType()).WriteObject(body, fields);
        var key = Guid.NewGuid().ToString(); // one for every attempt, so a step is learned once
        for (var attempt = 1; ; attempt++)
        {
            var request = new HttpRequestMessage(method, Agent + path);
            request.Content = new ByteArrayContent(body.ToArray());
            request.Headers.Add("Authorization", "Bearer " + Environment.GetEnvironmentVariable("TABQ_TOKEN"));
            request.Headers.Add("Idempotency-Key", key);
            try
            {
                return await ReadReply(await Http.SendAsync(request));
            }
            catch (Exception error) when (attempt < 10 && !(error is ArgumentException))
            {
                await Task.Delay(200 * attempt);
            }
        }
    }

    static async Task<Reply> ReadReply(HttpResponseMessage response)
    {
        var json = new DataContractJsonSerializer(typeof(Reply));
        if (response.IsSuccessStatusCode) return (Reply)json.ReadObject(await response.Content.ReadAsStreamAsync());
        var problem = await response.Content.ReadAsStringAsync();
        if (Array.IndexOf(RetryStatuses, (int)response.StatusCode) >= 0) throw new HttpRequestException(problem);
        throw new ArgumentException(problem);
    }

    static bool[] GetMask(int cell) => new[] { cell > 0, true };

    static async Task Learn()
    {
        var settings = new Settings { actions = new[] { "left", "right" }, alpha = 1, epsilon = 0.1, gamma = 0.9 };
        await SendRequest(HttpMethod.Put, "", settings);
        var steps = 0;
        for (var episode = 0; episode < 20; episode++)
        {
            var cell = 0;
            var action = (await SendRequest(HttpMethod.Post, "/act", new Act { state = cell, mask = GetMask(cell) })).action;
            for (var moves = 1; action != null; moves++, steps++)
            {
                var next = action == "right" ? cell + 1 : cell - 1;
                var reply = await SendRequest(HttpMethod.Post, "/step", new Step
                {
                    state = cell, action = action, reward = -0.03125, next_state = next,
                    next_mask = GetMask(next), terminated = next == 4, truncated = moves == 10,
                });
                cell = next;
                action = reply.next_action;
            }
        }
        Console.WriteLine($"Learned from {steps} steps.");
    }

    public static void Main() => Learn().GetAwaiter().GetResult();
}
