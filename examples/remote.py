"""An environment behind a socket: the snake arena in a server, and a Gymnasium client for it.

    python examples/remote.py 5555 &
    tutelage train ppo examples/remote.py:RemoteSnake --env-arg port=5555 --envs 4 --steps 100k

Kill the server and start it again, and training carries on. The client needs no code for that: it connects in its
constructor and raises when the line is dead, and Tutelage builds a new one, waiting longer each time. Raise
--max-restarts for a server that may be gone for over a minute.
"""

import json
import socket
import socketserver
import sys

import gymnasium
import numpy as np


class RemoteSnake(gymnasium.Env):
    def __init__(self, port, host="127.0.0.1"):
        self.connection = socket.create_connection((host, port))
        self.line = self.connection.makefile("rwb")
        sensors, actions = self.call("sizes")
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (sensors,))
        self.action_space = gymnasium.spaces.Discrete(actions)

    def reset(self, *, seed=None, options=None):
        observation, info = self.call("reset", seed)  # passing the seed on is what lets a run resume exactly
        return np.float32(observation), info

    def step(self, action):
        observation, *rest = self.call("step", int(action))
        return np.float32(observation), *rest

    def close(self):
        self.connection.close()
        self.line.close()

    def call(self, method, argument=None):
        send(self.line, [method, argument])
        if not (reply := self.line.readline()):
            raise ConnectionError("the server hung up")
        return json.loads(reply)


class Game(socketserver.StreamRequestHandler):
    """One arena for each connection."""

    def handle(self):
        env = gymnasium.make("tutelage:tutelage/Snake-v0", observation="sensors")
        methods = {
            "sizes": lambda _: (env.observation_space.shape[0], env.action_space.n),
            "reset": lambda seed: env.reset(seed=seed),
            "step": env.step,
        }
        for method, argument in map(json.loads, self.rfile):
            send(self.wfile, methods[method](argument))


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 64


def send(line, message):
    line.write(json.dumps(message, default=lambda array: array.tolist()).encode() + b"\n")
    line.flush()


if __name__ == "__main__":
    with Server(("127.0.0.1", int(sys.argv[1])), Game) as server:
        print(f"Serving the arena on port {server.server_address[1]}", flush=True)
        server.serve_forever()
