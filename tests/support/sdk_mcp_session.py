"""What a test may ask of a connected MCP client. Both generations spell these calls alike."""


class Session:
    def __init__(self, client, protocol_version, report):
        self._client = client
        self._protocol_version = protocol_version
        self._report = report

    async def protocol_version(self):
        return self._protocol_version

    async def list_tools(self):
        return [tool.name for tool in (await self._client.list_tools()).tools]

    async def call_tool(self, name, arguments):
        """The text of the result. Each progress message is reported as it comes."""

        async def on_progress(progress, total, message):
            self._report(message)

        result = await self._client.call_tool(name, arguments, progress_callback=on_progress)
        text = "".join(block.text for block in result.content)
        if result.model_dump(by_alias=True)["isError"]:
            raise RuntimeError(f"the tool failed: {text}")
        return text

    async def outcome_of(self, name, arguments):
        """All of a tool's result, or of the error that came in its place."""
        try:
            outcome = await self._client.call_tool(name, arguments)
        except Exception as failure:
            if not hasattr(failure, "error"):
                raise
            outcome = failure.error
        return outcome.model_dump(mode="json", by_alias=True, exclude_none=True)

    async def read_resource(self, uri):
        return (await self._client.read_resource(uri)).contents[0].text

    async def get_prompt(self, name, arguments):
        return (await self._client.get_prompt(name, arguments)).messages[0].content.text
