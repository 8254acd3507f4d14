"""A conversation that remembers its turns."""

from typing import Any, Unpack

from weft._text.generator import Generator
from weft._text.options import GenerationOptions, is_integer
from weft._text.stream import Answer, Stream
from weft._tools import Error


class Chat:
    """`messages` is the conversation so far, which the caller may edit between turns.

    `options` apply to every turn. When the cache runs short, the oldest turns are
    dropped. A chat is for one thread, but chats may share a generator.
    """

    def __init__(
        self,
        generator: Generator,
        system: str | None = None,
        **options: Unpack[GenerationOptions],
    ) -> None:
        if not generator.has_chat_template:
            raise Error(
                "the model has no chat template; Generator.stream continues text"
            )
        self._generator, self._options = generator, options
        self._latest: Stream | None = None
        self.messages: list[dict[str, Any]] = []
        if system is not None:
            self.messages.append({"role": "system", "content": system})

    def send(self, text: str, **options: Unpack[GenerationOptions]) -> Answer:
        return self.stream(text, **options).read()

    def stream(self, text: str, **options: Unpack[GenerationOptions]) -> Stream:
        """Ends the previous answer, of which `messages` keeps what was read."""
        if not isinstance(text, str):
            raise TypeError(f"a message is a string, not {type(text).__name__}")
        if self._latest:
            self._latest.close()
        options = self._options | options
        question = {"role": "user", "content": text}
        messages = self._shorten([*self.messages, question], options)
        stream = self._latest = self._generator.stream(messages, **options)
        reply = {"role": "assistant", "content": ""}
        stream.on_text = lambda new: reply.update(content=reply["content"] + new)
        self.messages[:] = [*messages, reply]
        return stream

    def _shorten(
        self, messages: list[dict[str, Any]], options: GenerationOptions
    ) -> list[dict[str, Any]]:
        def count_tokens() -> int:
            return len(self._generator.tokenize(messages, **options))

        capacity = self._generator.capacity
        room, wanted = capacity // 4, options.get("max_new_tokens")
        if wanted is not None and is_integer(wanted, 1):
            room = min(wanted, capacity // 2)
        if count_tokens() + room <= capacity:
            return messages
        # All that stays must be read again, so make room for several turns.
        while count_tokens() > capacity // 2:
            turns = [i for i, x in enumerate(messages) if x.get("role") == "user"]
            if len(turns) < 2:
                break
            del messages[turns[0] : turns[1]]
        return messages
